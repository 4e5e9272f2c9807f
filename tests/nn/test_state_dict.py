"""Saving a module's state as a dictionary, and loading it back."""

import pytest

import backlit
from backlit import nn


def model():
    return nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2))


def test_state_is_detached_shares_memory_and_has_versions():
    net = model()
    state = net.state_dict()
    assert not state["0.weight"].requires_grad
    state["0.bias"].fill_(7)
    assert net[0].bias.tolist() == [7, 7]
    assert state._metadata == {"": {"version": 1}, "0": {"version": 1}, "1": {"version": 2}}
    assert net.state_dict(keep_vars=True)["0.bias"] is net[0].bias


@pytest.mark.parametrize("assign", [False, True])
def test_loading_copies_or_adopts(assign):
    source, target = model().double(), model()
    weight = target[0].weight
    assert "All keys matched" in repr(target.load_state_dict(source.state_dict(), assign=assign))
    assert (target[0].weight is weight) != assign
    assert target[0].weight.dtype == (backlit.float64 if assign else backlit.float32)
    assert target[0].weight.requires_grad
    assert target[0].weight.tolist() == source[0].weight.tolist()


def test_every_problem_is_reported_at_once():
    state = model().state_dict()
    state["0.weight"], state["0.gain"] = backlit.ones(4), state.pop("0.bias")
    with pytest.raises(
        RuntimeError, match=r'(?s)Missing.*"0.bias".*Unexpected.*"0.gain".*mismatch'
    ):
        model().load_state_dict(state)
    del state["0.weight"]
    assert model().load_state_dict(state, strict=False) == (["0.weight", "0.bias"], ["0.gain"])


def test_wrapped_and_nested_checkpoints_get_a_fix():
    wrapped = nn.ModuleDict({"module": model()}).state_dict()
    with pytest.raises(RuntimeError, match=r"remove 'module\.' from each key"):
        model().load_state_dict(wrapped)
    with pytest.raises(RuntimeError, match=r"load checkpoint\['net'\]"):
        model().load_state_dict({"epoch": 3, "net": model().state_dict()})
    nn.modules.utils.consume_prefix_in_state_dict_if_present(wrapped, "module.")
    assert not any(model().load_state_dict(wrapped))


def test_a_checkpoint_from_before_the_batch_count_loads():
    state = dict(model().state_dict())
    del state["1.num_batches_tracked"]
    assert not any(model().load_state_dict(state))


def test_extra_state_travels():
    class Counter(nn.Module):
        def get_extra_state(self):
            return {"count": 3}

        def set_extra_state(self, state):
            self.count = state["count"]

    target = nn.Sequential(Counter())
    target.load_state_dict(nn.Sequential(Counter()).state_dict())
    assert target[0].count == 3


def test_hooks_can_rename_and_forgive():
    layer = nn.Linear(1, 1)
    layer.register_state_dict_post_hook(lambda _, state, *rest: state.update(w=state.pop("weight")))
    layer.register_load_state_dict_pre_hook(
        lambda _, state, *rest: state.update(weight=state.pop("w"))
    )
    layer.register_load_state_dict_post_hook(lambda _, keys: keys.missing_keys.remove("bias"))
    assert list(layer.state_dict()) == ["bias", "w"]
    layer.load_state_dict({"w": backlit.full((1, 1), 4.0)})
    assert layer.weight.item() == 4
