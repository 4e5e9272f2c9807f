"""A checkpoint that one release saved opens in every later one.

At a release, run this file with the version, to add its checkpoints. Earlier ones stay as they are.
"""

import copy
import sys
from pathlib import Path

import pytest

import backlit
from backlit import nn

FOLDER = Path(__file__).parent / "checkpoints"
VERSIONS = sorted(path.stem for path in FOLDER.glob("*.pt"))
DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"


def new_run():
    layers = [nn.Linear(3, 4, bias=False), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 1)]
    model = nn.Sequential(*layers)
    optimizer = backlit.optim.AdamW(model.parameters(), lr=0.1)
    return model, optimizer, backlit.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)


def train(model, optimizer, schedule):
    losses = []
    for _ in range(3):
        optimizer.zero_grad()
        loss = (model(backlit.rand(8, 3)) - 1).square().mean()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return losses


@pytest.fixture(params=VERSIONS)
def saved(request):
    with backlit.random.fork_rng():
        yield backlit.load(FOLDER / f"{request.param}.pt")


def test_the_first_release_is_covered():
    assert "0.1.0" in VERSIONS


def test_tensors_keep_their_values_and_sharing(saved):
    for name in DTYPES.split():
        tensor = saved["dtypes"][name]
        assert (tensor.dtype, tensor.tolist()) == (getattr(backlit, name), [1, 0, 1])
    base, view = saved["views"]
    base[1, 2] = -1
    assert view.tolist() == [[1, 4], [2, -1]]


def test_training_resumes(saved):
    run = new_run()
    for part, state in zip(run, saved["states"], strict=True):
        part.load_state_dict(state)
    backlit.set_rng_state(saved["random"])
    assert train(*run) == pytest.approx(saved["next_losses"], rel=1e-4)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_whole_model_runs(version):
    model, inputs, outputs = backlit.load(FOLDER / f"{version}.model", weights_only=False)
    backlit.testing.assert_close(model(inputs), outputs)


def save_checkpoints(version):
    backlit.manual_seed(0)
    run = new_run()
    train(*run)
    base = backlit.arange(6).view(2, 3)
    contents = {
        "dtypes": {n: backlit.tensor([1, 0, 1]).to(getattr(backlit, n)) for n in DTYPES.split()},
        "views": (base, base[:, 1:].T),
        "states": copy.deepcopy([part.state_dict() for part in run]),
        "random": backlit.get_rng_state(),
        "next_losses": train(*run),
    }
    model, inputs = run[0].eval(), backlit.rand(2, 3)
    for suffix, value in {"pt": contents, "model": (model, inputs, model(inputs).detach())}.items():
        with open(FOLDER / f"{version}.{suffix}", "xb") as file:
            backlit.save(value, file)


if __name__ == "__main__":
    save_checkpoints(sys.argv[1])
