"""What needs no job: shared memory, and wrappers with nothing to spread over."""

import pytest

import backlit
from backlit import distributed, nn


def test_sharing_moves_every_view_and_keeps_arrays_valid():
    tensor = backlit.arange(6.0)
    view, array = tensor[2:], tensor.numpy()
    assert not tensor.is_shared()
    assert tensor.share_memory_() is tensor and view.is_shared()
    tensor += 1
    assert view.tolist() == [3, 4, 5, 6] and array.tolist() == [0, 1, 2, 3, 4, 5]
    assert backlit.empty(0).share_memory_().is_shared()


def test_data_parallel_without_gpus_calls_the_module():
    layer, batch = nn.Linear(3, 2), backlit.ones(4, 3)
    wrapped = nn.DataParallel(layer)
    assert wrapped(batch).equal(layer(batch))
    assert list(wrapped.state_dict()) == ["module.weight", "module.bias"]


def test_a_group_is_needed_first():
    assert distributed.is_available() and not distributed.is_initialized()
    with pytest.raises(ValueError, match="init_process_group"):
        distributed.all_reduce(backlit.ones(1))
    with pytest.raises(ValueError, match="Invalid backend"):
        distributed.init_process_group("pigeon")


def test_a_replay_refuses_to_leave_out_communication():
    @backlit.compile(mode="replay")
    def step(x):
        if backlit.compiler.is_compiling():
            distributed.all_reduce(x)

    step(backlit.ones(1))
    with pytest.raises(RuntimeError, match="cannot communicate"):
        step(backlit.ones(1))
