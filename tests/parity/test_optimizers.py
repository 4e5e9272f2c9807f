"""Optimizers and schedules take PyTorch's steps, and keep PyTorch's state."""

import numpy as np
import pytest
import torch

import backlit

OPTIMIZERS = [
    ("SGD", {"lr": 0.05}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "dampening": 0.1, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adam", {"lr": 0.05, "weight_decay": 0.1}),
    ("Adam", {"lr": 0.05, "betas": (0.5, 0.6), "amsgrad": True, "maximize": True}),
    ("AdamW", {"lr": 0.05}),
    ("Adamax", {"weight_decay": 0.1}),
    ("NAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("RAdam", {"lr": 0.05, "weight_decay": 0.1}),
    ("Adadelta", {"weight_decay": 0.1}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("ASGD", {"t0": 3, "lambd": 0.1}),
    ("RMSprop", {}),
    ("RMSprop", {"momentum": 0.5, "centered": True}),
    ("Rprop", {"lr": 0.3}),
    ("Adafactor", {"weight_decay": 0.1}),
    ("LBFGS", {"lr": 0.3, "max_iter": 3, "history_size": 4}),
    ("LBFGS", {"max_iter": 2, "max_eval": 9, "line_search_fn": "strong_wolfe"}),
    ("LBFGS", {"lr": 30, "max_iter": 1, "max_eval": 9, "line_search_fn": "strong_wolfe"}),
]


def train(lib, name, options, dtype, shapes=((3, 4), (4,))):
    rng = np.random.default_rng(0)
    values = [rng.normal(size=(2, *shape)) for shape in shapes]
    values = [real + 1j * imag if "complex" in dtype else real for real, imag in values]
    params = [lib.tensor(value.astype(dtype), requires_grad=True) for value in values]
    optimizer = getattr(lib.optim, name)(params, **options)

    def closure():
        optimizer.zero_grad()
        loss = ((params[0] * params[1] - 1).abs() ** 2).mean() + (params[0].abs() ** 2).sum() / 9
        loss.backward()
        return loss

    for _ in range(8):
        optimizer.step(closure)
    return params, optimizer.state_dict()


def assert_same(ours, theirs, tolerance):
    if isinstance(theirs, dict):
        assert set(ours) == set(theirs) - {"al"}  # scratch space of PyTorch's LBFGS
        for key in ours:
            assert_same(ours[key], theirs[key], tolerance)
    elif isinstance(theirs, list | tuple):
        for mine, other in zip(ours, theirs, strict=True):
            assert_same(mine, other, tolerance)
    elif isinstance(theirs, torch.Tensor) and isinstance(ours, backlit.Tensor):
        ours, theirs = ours.detach().numpy(), theirs.detach().numpy()
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, strict=True)
    elif isinstance(theirs, float | torch.Tensor):
        assert ours == pytest.approx(float(theirs), rel=tolerance, abs=1e-15)
    else:
        assert ours == theirs


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS, ids=str)
def test_steps_and_state(name, options, dtype):
    if (name, dtype) == ("Adafactor", "complex128"):
        with pytest.raises(RuntimeError, match="complex"):
            train(backlit, name, options, dtype)
        return
    tolerance = 1e-7 if dtype != "float32" else 2e-2 if name == "LBFGS" else 1e-5
    assert_same(*(train(lib, name, options, dtype) for lib in (backlit, torch)), tolerance)


def test_line_search_that_must_extend_its_step():
    # Not in float32, where the cubic through two such close points is rounding noise.
    options = {"lr": 1e-3, "max_iter": 1, "max_eval": 4, "line_search_fn": "strong_wolfe"}
    assert_same(*(train(lib, "LBFGS", options, "float64") for lib in (backlit, torch)), 1e-7)


def test_muon_to_bfloat16_precision():
    shapes = ((4, 3), (1, 3))
    assert_same(*(train(lib, "Muon", {}, "float32", shapes) for lib in (backlit, torch)), 1e-3)


@pytest.mark.parametrize(
    ("name", "options"), [("SGD", {}), ("Adam", {"eps": 0.5}), ("RMSprop", {"eps": 0.5})]
)
def test_differentiating_through_a_step(name, options):
    def gradient(lib):
        start = lib.tensor([1.0, -2.0], dtype=lib.float64, requires_grad=True)
        param = start.clone()
        optimizer = getattr(lib.optim, name)([param], lr=0.1, differentiable=True, **options)
        param.grad = start**3
        optimizer.step()
        return lib.autograd.grad(param.sum(), start)

    assert_same(gradient(backlit), gradient(torch), 1e-6)  # PyTorch corrects bias in float32 here


SCHEDULES = {
    "step": lambda s, o: s.StepLR(o, 3),
    "milestones": lambda s, o: s.MultiStepLR(o, [0, 2, 2, 7], 0.5),
    "exponential": lambda s, o: s.ExponentialLR(o, 0.9),
    "constant": lambda s, o: s.ConstantLR(o),
    "linear": lambda s, o: s.LinearLR(o, 0.5, 0.0, 6),
    "polynomial": lambda s, o: s.PolynomialLR(o, 6, 2),
    "lambda": lambda s, o: s.LambdaLR(o, [lambda e: 1 / (1 + e), lambda e: e]),
    "multiplicative": lambda s, o: s.MultiplicativeLR(o, lambda e: 0.5 + e / 20),
    "cosine": lambda s, o: s.CosineAnnealingLR(o, 4, 0.01),
    "restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 2, 2, 0.01),
    "cyclic": lambda s, o: s.CyclicLR(o, 0.01, [0.1, 0.2], 2, 3, "triangular2"),
    "cyclic-exp": lambda s, o: s.CyclicLR(o, 0.01, 0.1, 2, mode="exp_range", gamma=0.9),
    "one-cycle": lambda s, o: s.OneCycleLR(o, 1.0, 14),
    "three-phase": lambda s, o: s.OneCycleLR(o, 1.0, None, 2, 7, 0.3, "linear", three_phase=True),
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, patience=1, cooldown=1, min_lr=1e-3),
    "chained": lambda s, o: s.ChainedScheduler([s.LinearLR(o), s.ExponentialLR(o, 0.9)]),
    "sequential": lambda s, o: s.SequentialLR(
        o, [s.LinearLR(o, 0.1), s.CosineAnnealingLR(o, 5), s.ConstantLR(o)], [3, 8]
    ),
}


def follow(lib, schedule, kind, epochs=(None,) * 14):
    groups = [{"params": [lib.ones(1)]}, {"params": [lib.ones(1)], "lr": 0.5}]
    optimizer = getattr(lib.optim, kind)(groups, lr=0.1)
    scheduler, history = schedule(lib.optim.lr_scheduler, optimizer), []
    for index, epoch in enumerate(epochs):
        history.append((scheduler.get_last_lr(), optimizer.state_dict()["param_groups"]))
        optimizer.step()
        if isinstance(scheduler, lib.optim.lr_scheduler.ReduceLROnPlateau):
            scheduler.step(abs(index - 3))
        else:
            scheduler.step(*[] if epoch is None else [epoch])
    return history, scheduler.state_dict()


@pytest.mark.parametrize("kind", ["SGD", "Adam"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_rates_and_state(name, kind):
    assert_same(*(follow(lib, SCHEDULES[name], kind) for lib in (backlit, torch)), 1e-12)


@pytest.mark.filterwarnings("ignore:The epoch parameter")
@pytest.mark.parametrize("name", list(SCHEDULES)[:10])
def test_jumping_to_an_epoch(name):
    epochs = (5, 2, None, 9, 3)
    assert_same(
        *(follow(lib, SCHEDULES[name], "SGD", epochs)[0] for lib in (backlit, torch)), 1e-12
    )


@pytest.mark.parametrize("strategy", ["cos", "linear"])
def test_swa_schedule(strategy):
    def rates(lib):
        return follow(lib, lambda _, o: lib.optim.swa_utils.SWALR(o, 0.05, 5, strategy), "SGD")

    assert_same(rates(backlit), rates(torch), 1e-12)
