"""Sequences of careless steps that could leave the core pointing at memory that has gone."""

import signal

import pytest

import backlit
from backlit.autograd.graph import saved_tensors_hooks


def test_an_unpack_hook_that_frees_its_own_graph():
    entered = []

    def unpack(tensor):
        if not entered:
            entered.append(True)
            y.backward()
        return tensor

    with saved_tensors_hooks(lambda tensor: tensor, unpack):
        y = backlit.ones((), requires_grad=True).sin()
    with pytest.raises(RuntimeError, match="a second time"):
        y.backward()


def test_an_argument_kept_by_a_failed_recording_keeps_its_memory():
    kept = []

    @backlit.compile(mode="replay")
    def step(x):
        kept.append(x)
        if len(kept) == 2:
            raise KeyError

    x = backlit.ones(1000)
    step(x)
    with pytest.raises(KeyError):
        step(x)
    with pytest.raises(RuntimeError, match="not resizable"):
        x.resize_(100_000)
    assert kept[1].sum().item() == 1000


def test_an_argument_can_be_resized_after_it_was_recorded():
    step, x = backlit.compile(lambda x: x * 2, mode="replay"), backlit.ones(3)
    results = [step(x) for _ in range(3)]
    assert x.resize_(100)[:3].tolist() == [1, 1, 1]
    assert results[1].tolist() == [2, 2, 2]


@pytest.mark.parametrize("victim", ["given", "argument", "temporary"])
def test_an_optimizers_hook_cannot_resize_what_is_being_recorded(victim):
    optimizer = backlit.optim.SGD([backlit.ones(1, requires_grad=True)], lr=1)
    tensors = {}

    @backlit.compile(mode="replay")
    def step(x):
        tensors.update(argument=x, temporary=x * 2)
        optimizer.step()
        return x.sum() + tensors["temporary"].sum()

    tensors["given"] = backlit.ones(10)
    step(tensors["given"])
    optimizer.register_step_post_hook(lambda *_: tensors[victim].resize_(1000))
    with pytest.raises(RuntimeError, match="cannot resize a tensor"):
        step(tensors["given"])


def test_memory_that_moves_during_tolist():
    x, reusers = backlit.ones(1000, 1000), []

    def move(*_):
        x.detach().resize_(2000, 1000)
        reusers.append(backlit.zeros(1000, 1000))

    before = signal.signal(signal.SIGVTALRM, move)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.001)
        rows = x.tolist()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert sum(map(sum, rows)) == 1000 * 1000


def test_a_storage_follows_its_tensors_growth():
    x = backlit.zeros(2, dtype=backlit.uint8)
    storage = x.untyped_storage()
    x.resize_(4).fill_(7)
    assert storage.tolist() == [7] * 4


def test_a_replay_does_not_edit_an_argument_under_another():
    step = backlit.compile(lambda a, b: a.add_(b).sum(), mode="replay")
    for _ in range(3):
        step(backlit.ones(8), backlit.ones(8))
    x = backlit.ones(16)
    with pytest.raises(RuntimeError, match="single memory location"):
        step(x[1:9], x[:8])
    assert step(x[:8], x[8:]).item() == 16
