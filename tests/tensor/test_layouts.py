"""The pointwise driver and copies, against NumPy, over layouts and sizes that cross its tiles."""

import numpy as np
import pytest

import backlit


def scrambled(rng, shape, dtype):
    """An array that broadcasts to `shape`, with its dimensions reordered and spaced in memory."""
    shape = [1 if rng.random() < 0.2 else size for size in shape]
    order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 1, 2], len(shape))
    memory = rng.integers(-50, 50, [shape[d] * steps[d] for d in order]).astype(dtype)
    return memory.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]


@pytest.mark.parametrize(
    "shape", [(70001,), (3, 5000), (5000, 3), (130, 257), (33, 40, 35), (2, 3, 2, 3, 2, 3, 2)]
)
@pytest.mark.parametrize(
    "dtypes", [("float32",) * 2, ("float64", "int16"), ("int32",) * 2, ("complex64", "float16")]
)
def test_any_layout(shape, dtypes):
    rng = np.random.default_rng(0)
    for _ in range(4):
        a, b = (scrambled(rng, shape, dtype) for dtype in dtypes)
        x, y = backlit.from_numpy(a), backlit.from_numpy(b)
        assert np.array_equal((x * y + 1).numpy(), a * b + 1)
        assert np.array_equal(backlit.where(y > 0, x, y).numpy(), np.where(b > 0, a, b))
        assert np.array_equal(
            x.expand(shape).clone().sub_(y).numpy(), np.broadcast_to(a - b, shape)
        )


def test_float16_rounds_as_numpy_does():
    halves = np.arange(2**16, dtype="uint16").view("float16")
    assert np.array_equal(backlit.from_numpy(halves).float().numpy(), halves, equal_nan=True)
    ordered = np.sort(halves[np.isfinite(halves)]).astype("float32")
    ties = np.append((ordered[1:] + ordered[:-1]) / 2, np.float32([65520, 1e9]))
    floats = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    with np.errstate(over="ignore"):
        assert np.array_equal(backlit.from_numpy(floats).half().numpy(), floats.astype("float16"))


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_joining_pieces_with_long_rows(dim):
    arrays = np.random.default_rng(0).random((3, 40, 30, 70))
    tensors = [backlit.from_numpy(array) for array in arrays]
    shorter = tensors[0].narrow(dim, 0, 29).contiguous()
    assert np.array_equal(backlit.stack(tensors, dim), np.stack(arrays, dim))
    joined = backlit.cat([shorter, *tensors], dim)
    assert np.array_equal(joined, np.concatenate([shorter, *arrays], dim))
