"""Sharing memory with NumPy and through DLPack."""

import numpy as np
import pytest

import backlit


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int16", "int64", "float16", "float32", "complex128"]
)
@pytest.mark.parametrize(
    ("to_tensor", "to_array"),
    [
        (backlit.from_numpy, backlit.Tensor.numpy),
        (backlit.from_dlpack, np.from_dlpack),
        (backlit.as_tensor, np.asarray),
    ],
)
def test_a_strided_array_goes_both_ways_without_a_copy(dtype, to_tensor, to_array):
    array = np.zeros((4, 6), dtype)[1:, ::2].T
    tensor = to_tensor(array)
    tensor[2, 0] = 1
    back = to_array(tensor)
    assert (str(tensor.dtype), tensor.stride()) == (f"torch.{dtype}", (2, 6))
    assert array[2, 0] == 1 and np.shares_memory(array, back) and (back == array).all()


def test_an_array_outlives_its_tensor_and_pins_its_memory():
    tensor = backlit.arange(4.0)
    array = tensor.numpy()
    with pytest.raises(RuntimeError, match="not resizable"):
        tensor.resize_(100)
    tensor.data = backlit.zeros(4)
    del tensor
    backlit.ones(4)
    assert array.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6.0)[::-1],
        np.arange(6.0).astype(">f8"),
        np.asfortranarray(np.arange(6.0).reshape(2, 3)),
    ],
)
def test_tensor_copies_any_layout(array):
    tensor = backlit.tensor(array)
    assert tensor.tolist() == array.tolist() and not np.shares_memory(tensor.numpy(), array)


def test_a_read_only_array_is_never_written():
    array = np.frombuffer(bytes(8))
    with pytest.warns(UserWarning, match="not writable"):
        backlit.from_numpy(array).add_(1)
    assert array[0] == 0


def test_mixed_lists():
    mixed = backlit.tensor(
        [[True, np.int8(2)], np.array([3, 4], "float32"), (backlit.tensor(5), 6)]
    )
    assert (mixed.dtype, mixed.tolist()) == (backlit.float32, [[1, 2], [3, 4], [5, 6]])
    assert backlit.tensor([[], []]).shape == (2, 0)


def test_a_capsule_round_trip():
    tensor = backlit.arange(3)
    assert backlit.from_dlpack(backlit.to_dlpack(tensor)).data_ptr() == tensor.data_ptr()


def test_a_tracked_tensor_must_be_detached_first():
    with pytest.raises(RuntimeError, match="detach"):
        backlit.ones(1, requires_grad=True).numpy()
