"""linalg and fft against PyTorch: values and gradients, empty inputs, layouts and nodes."""

import numpy as np
import pytest
import torch
from linalg.calls import CALLS, inputs_of, results_of

import backlit

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def assert_same(ours, theirs, tolerance):
    for mine, wanted in zip(ours, theirs, strict=True):
        wanted = wanted.numpy(force=True)
        scale = tolerance * max(1, np.abs(wanted).max(initial=0))
        np.testing.assert_allclose(mine.numpy(force=True), wanted, 0, scale, strict=True)


@pytest.mark.parametrize("dtype", ["float64", "complex128", "float32", "complex64"])
@pytest.mark.parametrize("name", CALLS)
def test_values_and_gradients(name, dtype):
    def observe(lib):
        inputs = inputs_of(name, lib, dtype)
        results = results_of(name, lib, inputs)
        loss = sum((result + 1).abs().square().sum() for result in results)
        return *results, *lib.autograd.grad(loss, inputs)

    assert_same(
        observe(backlit), observe(torch), 1e-9 if dtype in ("float64", "complex128") else 2e-3
    )


FACTORISATIONS = """cholesky cholesky_ex det eig eigh eigvals eigvalsh inv inv_ex ldl_factor lu
lu_factor_ex matrix_exp matrix_rank pinv qr slogdet svd svdvals""".split()  # noqa: SIM905


@pytest.mark.parametrize("shape", [(2, 3, 3), (0, 3, 3), (2, 0, 0), (1, 1)], ids=str)
@pytest.mark.parametrize("name", FACTORISATIONS)
def test_names_nodes_and_layouts(name, shape):
    def observe(lib):
        matrices = (2 * lib.eye(shape[-1])).expand(shape).clone().requires_grad_()
        result = getattr(lib.linalg, name)(matrices)
        return type(result).__name__, [
            (tuple(t.shape), str(t.dtype), type(t.grad_fn).__name__, t.numel() > 2 and t.stride())
            for t in (result if isinstance(result, tuple) else [result])
        ]

    assert observe(backlit) == observe(torch)


def test_frequencies_and_shifts():
    def observe(lib):
        grid = lib.arange(15).view(3, 5)
        frequencies = [f(n, 0.5) for f in (lib.fft.fftfreq, lib.fft.rfftfreq) for n in (1, 6, 7)]
        return *frequencies, lib.fft.fftshift(grid), lib.fft.ifftshift(grid, 1), lib.fft.fft(grid)

    assert_same(observe(backlit), observe(torch), 1e-6)
