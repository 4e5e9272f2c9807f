"""Reductions, scans and softmax agree with NumPy on each layout and size that has its own path."""

import itertools

import numpy as np
import pytest
import scipy.special

import backlit

# [outer, length, inner]: short and long rows, narrow and wide columns, and each way to use threads.
LAYOUTS = [
    (700, 3, 1),
    (3, 37, 1),
    (1, 200_003, 1),
    (70, 2100, 1),
    (40, 5, 3),
    (1, 50_001, 3),
    (2, 300, 251),
    (1, 7, 20_001),
    (50, 131, 21),
]
FOLDS = {
    "sum": np.sum,
    "mean": np.mean,
    "amax": np.max,
    "amin": np.min,
    "var": lambda x, axis: np.var(x, axis, ddof=1),
    "logsumexp": scipy.special.logsumexp,
}
ALONG_ONE_DIM = {
    "argmax": np.argmax,
    "argmin": np.argmin,
    "cumsum": np.cumsum,
    "softmax": scipy.special.softmax,
    "log_softmax": scipy.special.log_softmax,
}


def normal(shape, dtype=np.float64, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def assert_close(tensor, expected, dtype=np.float64):
    tolerance = 100 * np.finfo(dtype).eps * np.abs(expected).max()
    np.testing.assert_allclose(tensor.detach().numpy(), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", LAYOUTS, ids=str)
def test_every_layout(shape, dtype, threads):
    values = normal(shape, dtype) + 1
    tensor, exact = backlit.from_numpy(values), values.astype(np.float64)
    for name, reference in {**FOLDS, **ALONG_ONE_DIM}.items():
        # NumPy adds down a column in sequence, so it is given rows.
        expected = reference(exact.swapaxes(1, 2).copy(), 2)
        expected = expected.swapaxes(1, 2) if expected.ndim == 3 else expected
        assert_close(getattr(tensor, name)(1), expected, dtype)
    near_one = 1 + (values - 1) / 1000
    product = backlit.from_numpy(near_one).prod(1).numpy()
    np.testing.assert_allclose(product, near_one.prod(1, np.float64), rtol=1e-3)


@pytest.mark.parametrize("shape", LAYOUTS, ids=str)
def test_softmax_gradients_in_every_layout(shape, threads):
    values, grad = normal(shape), normal(shape, seed=1)
    shares = scipy.special.softmax(values, 1)
    for name, expected in {
        "softmax": shares * (grad - (grad * shares).sum(1, keepdims=True)),
        "log_softmax": grad - shares * grad.sum(1, keepdims=True),
    }.items():
        tensor = backlit.from_numpy(values).requires_grad_()
        getattr(tensor, name)(1).backward(backlit.from_numpy(grad))
        np.testing.assert_allclose(tensor.grad.numpy(), expected, atol=1e-11)


@pytest.mark.parametrize("order", [(0, 1, 2, 3, 4), (4, 3, 2, 1, 0), (2, 0, 4, 1, 3)], ids=str)
@pytest.mark.parametrize("step", [1, 2])
def test_every_set_of_dimensions_in_any_memory_order(order, step):
    values = normal((2, 3, 4, 2, 5 * step))[..., ::step].transpose(order)
    tensor = backlit.from_numpy(values)
    for count in range(1, 6):
        for dims in itertools.combinations(range(5), count):
            for name, reference in FOLDS.items():
                result = getattr(tensor, name)(dims, keepdim=count % 2 == 0)
                assert result.is_contiguous()
                assert_close(result.squeeze(), reference(values, dims))
    for dim in (None, *range(5)):
        assert tensor.argmax(dim).tolist() == values.argmax(dim).tolist()


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int64, np.float16, np.float32])
def test_the_first_of_equal_elements_wins(dtype, dim, threads):
    values = np.random.default_rng(0).integers(0, 100, (300, 501)).astype(dtype)
    for name in ("max", "min"):
        result = getattr(backlit.from_numpy(values), name)(dim)
        assert result.values.tolist() == getattr(values, name)(dim).tolist()
        assert result.indices.tolist() == getattr(values, f"arg{name}")(dim).tolist()


@pytest.mark.parametrize("position", [0, 5, 31, 32, 42])
def test_a_nan_wins_wherever_it_is(position):
    values = normal((43, 43), np.float32)
    values[position, :] = values[:, position] = np.nan
    for name, dim in itertools.product(("max", "min"), (0, 1)):
        result = getattr(backlit.from_numpy(values), name)(dim)
        assert np.isnan(result.values.numpy()).all()
        assert result.indices.tolist() == values.argmax(dim).tolist()


def test_integers_and_truth_values(threads):
    values = np.random.default_rng(0).integers(-(2**62), 2**62, (3, 50_000))
    rare = values > 2**62 * 0.9999
    for dim in (0, 1):
        assert (backlit.from_numpy(values).sum(dim).numpy() == values.sum(dim)).all()
        assert (backlit.from_numpy(values | 1).prod(dim).numpy() == (values | 1).prod(dim)).all()
        assert (backlit.from_numpy(rare).sum(dim).numpy() == rare.sum(dim)).all()
        assert (backlit.from_numpy(rare).any(dim).numpy() == rare.any(dim)).all()
        assert (backlit.from_numpy(~rare).all(dim).numpy() == (~rare).all(dim)).all()


def test_long_sums_do_not_drift():
    tenths = backlit.full((1_000_000, 3), 0.1)
    assert tenths.sum().item() == pytest.approx(300_000, rel=1e-6)
    assert tenths.sum(0).tolist() == pytest.approx([100_000] * 3, rel=1e-6)
    assert tenths.cumsum(0)[-1].tolist() == pytest.approx([100_000] * 3, rel=1e-6)


def test_variance_survives_offsets_and_extreme_scales():
    values = normal(1000, np.float32)
    for data in (values / 100 + 10_000, values * 1e30, values * 1e-30):
        expected = data.astype(np.float64).std(ddof=1)
        assert backlit.from_numpy(data).std().item() == pytest.approx(expected, rel=1e-6, abs=0)
    assert backlit.full((1000,), 0.1, dtype=backlit.float64).var().item() == 0


@pytest.mark.parametrize("shape", [(3, 5), (301, 301)], ids=str)
def test_squared_error_of_any_layouts(shape, threads):
    mse_loss = backlit._core.function("mse_loss")
    a, b = normal(shape), normal(shape, seed=1)
    for first, second in [(a, b), (a.T, b.T), (a.T, b.T.copy()), (a[:, ::2], b[0, ::2])]:
        errors = (first - second) ** 2
        operands = backlit.from_numpy(first), backlit.from_numpy(second)
        for reduction, expected in enumerate([errors, errors.mean(), errors.sum()]):
            assert_close(mse_loss(*operands, reduction), expected)


@pytest.mark.parametrize("values", [[2, 3, 4], [2, 0, 4], [0, 3, 0], [0, 0, 0]], ids=str)
def test_a_product_with_zeros_has_two_derivatives(values):
    x = backlit.tensor(values, dtype=backlit.float64, requires_grad=True)
    a, b, c = values
    assert backlit.autograd.grad(x.prod(), x)[0].tolist() == [b * c, a * c, a * b]
    (slope,) = backlit.autograd.grad(x.prod(), x, create_graph=True)
    assert backlit.autograd.grad(slope[0], x)[0].tolist() == [0, c, b]
