"""The fused optimizer steps against their formulas in NumPy."""

import numpy as np
import pytest

import backlit
from backlit import _core

sgd_update, adam_update = _core.function("_sgd_update"), _core.function("_adam_update")
SIZES = (1, 0, 13, 40_003, 64)


def arrays(seed):
    rng = np.random.default_rng(seed)
    return [rng.uniform(0.1, 1, size) for size in SIZES]


def tensors(values):
    """Alternate between the two precisions."""
    dtypes = (backlit.float64, backlit.float32)
    return [backlit.tensor(array, dtype=dtypes[i % 2]) for i, array in enumerate(values)]


def assert_close(got, expected):
    np.testing.assert_allclose(got.numpy(), expected, atol=1e-5)


@pytest.mark.parametrize("first_step", [False, True])
@pytest.mark.parametrize("nesterov", [False, True])
def test_sgd(nesterov, first_step, threads):
    start = [arrays(seed) for seed in range(3)]
    params, grads, buffers = map(tensors, start)
    assert sgd_update(params, grads, buffers, 0.1, 0.9, 0.25, 0.5, nesterov, True, first_step)
    for i, (param, grad, buffer) in enumerate(zip(*start, strict=True)):
        grad = 0.5 * param - grad
        buffer = grad if first_step else 0.9 * buffer + 0.75 * grad
        assert_close(buffers[i], buffer)
        assert_close(params[i], param - 0.1 * (grad + 0.9 * buffer if nesterov else buffer))


@pytest.mark.parametrize("decoupled", [False, True])
@pytest.mark.parametrize("amsgrad", [False, True])
def test_adam(amsgrad, decoupled, threads):
    start = [arrays(seed) for seed in range(5)]
    params, grads, averages, squares, peaks = map(tensors, start)
    steps = [backlit.tensor(float(i)) for i in range(len(SIZES))]
    state = averages, squares, peaks if amsgrad else [], steps
    assert adam_update(params, grads, *state, 0.1, 0.9, 0.8, 0.01, 0.5, decoupled, False)
    for i, (param, grad, average, square, peak) in enumerate(zip(*start, strict=True)):
        param, grad = (0.95 * param, grad) if decoupled else (param, grad + 0.5 * param)
        average, square = 0.9 * average + 0.1 * grad, 0.8 * square + 0.2 * grad**2
        scale = np.sqrt((np.maximum(peak, square) if amsgrad else square) / (1 - 0.8 ** (i + 1)))
        assert steps[i].item() == i + 1
        assert_close(squares[i], square)
        assert_close(params[i], param - 0.1 * average / (1 - 0.9 ** (i + 1)) / (scale + 0.01))


def plain_sgd(params, grads):
    return sgd_update(params, grads, [], 0.5, 0.0, 0.0, 0.0, False, False, False)


def test_an_update_counts_as_an_in_place_edit():
    param = backlit.ones(3)
    assert plain_sgd([param], [backlit.ones(3)])
    assert (param.tolist(), param._version) == ([0.5] * 3, 1)


def test_one_unsuitable_tensor_leaves_all_unchanged():
    params, square = [backlit.ones(2), backlit.ones(2, 2)], backlit.ones(2, 2)
    for grad in (square.t(), square.double(), backlit.ones(3)):
        assert plain_sgd(params, [backlit.ones(2), grad]) is False
    assert params[0].tolist() == [1, 1]


def test_lists_of_different_lengths_are_refused():
    with pytest.raises(RuntimeError, match="1 parameters but 0 grads"):
        plain_sgd([backlit.ones(2)], [])
