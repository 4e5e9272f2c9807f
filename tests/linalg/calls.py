"""Calls of linalg and fft that are smooth in all their tensors, for any library and dtype.

Each is a function of the library and of random tensors, followed by those tensors' shapes.
"""

import numpy as np

SQUARE, TALL, WIDE = (2, 3, 3), (2, 4, 2), (2, 4)


def definite(lib, x):
    return x @ x.mH + lib.eye(x.size(-1), dtype=x.dtype)


def factor(lib, x, upper=False):
    return lib.linalg.cholesky(definite(lib, x), upper=upper)


def without_phases(*results):
    return [result.abs() for result in results]


def eig_in_order(lib, x):
    values, vectors = lib.linalg.eig(x)
    order = (values.real + values.imag / 7).argsort()
    return values[order], vectors[:, order].abs()


def lu_solve(left, adjoint):
    return lambda lib, a, b: lib.linalg.lu_solve(
        *lib.linalg.lu_factor(a), b, left=left, adjoint=adjoint
    )


def short_time(lib, x):
    window = lib.linspace(0.5, 1, 6, dtype=x.real.dtype)
    spectra = lib.stft(x, 8, 3, 6, window, normalized=True, return_complex=True)
    back = lib.istft(spectra * spectra, 8, 3, 6, window, length=13, return_complex=x.is_complex())
    return spectra, back


CALLS = {
    "cholesky": (factor, SQUARE),
    "cholesky-upper": (lambda lib, x: factor(lib, x, True), SQUARE),
    "cholesky_solve": (lambda lib, x, b: lib.cholesky_solve(b, factor(lib, x)), SQUARE, (3, 2)),
    "cholesky_inverse": (lambda lib, x: lib.cholesky_inverse(factor(lib, x, True), True), SQUARE),
    "solve": (lambda lib, a, b: lib.linalg.solve(a, b), (3, 3), (2, 3, 2)),
    "solve-vectors": (lambda lib, a, b: lib.linalg.solve(a, b), SQUARE, (2, 3)),
    "solve-right": (lambda lib, a, b: lib.linalg.solve(a, b, left=False), SQUARE, (1, 3)),
    "solve_triangular": (
        lambda lib, a, b: lib.linalg.solve_triangular(a, b, upper=True, left=False),
        (5, 2, 2),
        (3, 2),
    ),
    "triangular_solve": (
        lambda lib, a, b: b.triangular_solve(a, False, True, True),
        SQUARE,
        (3, 1),
    ),
    "inv": (lambda lib, a: lib.linalg.inv(a), SQUARE),
    "det": (lambda lib, a: a.det(), SQUARE),
    "slogdet": (lambda lib, a: a.slogdet(), SQUARE),
    "logdet": (lambda lib, x: definite(lib, x).logdet(), SQUARE),
    "lu-tall": (lambda lib, a: lib.linalg.lu(a), TALL),
    "lu-wide": (lambda lib, a: lib.lu_unpack(*lib.linalg.lu_factor(a)), WIDE),
    **{
        f"lu_solve-{left}-{adjoint}": (lu_solve(left, adjoint), (3, 3), SQUARE)
        for left in (True, False)
        for adjoint in (True, False)
    },
    "qr-tall": (lambda lib, a: lib.linalg.qr(a), TALL),
    "qr-wide": (lambda lib, a: lib.linalg.qr(a), WIDE),
    "householder_product": (lambda lib, a, tau: lib.orgqr(a, tau), TALL, (2, 2)),
    "ormqr": (lambda lib, a, tau, b: lib.ormqr(a, tau, b, False, True), (4, 2), (2,), (3, 4)),
    "eigh": (lambda lib, x: without_phases(*lib.linalg.eigh(x + x.mH, "U")), SQUARE),
    "eigvalsh": (lambda lib, x: lib.linalg.eigvalsh(x + x.mH), SQUARE),
    "eig": (eig_in_order, (3, 3)),
    "eigvals": (lambda lib, a: (lib.linalg.eigvals(a) ** 3).sum(-1), SQUARE),
    "svd-tall": (lambda lib, a: without_phases(*lib.linalg.svd(a, False)), TALL),
    "svd-wide": (lambda lib, a: without_phases(*a.svd()), WIDE),
    "svd-polar": (lambda lib, a: lib.matmul(*lib.linalg.svd(a)[::2]), SQUARE),
    "svdvals": (lambda lib, a: lib.linalg.svdvals(a), WIDE),
    "pinv-singular": (lambda lib, a, b: lib.linalg.pinv(a @ b, rtol=1e-4), (3, 2), WIDE),
    "pinv-hermitian": (lambda lib, x: lib.linalg.pinv(x + x.mH, hermitian=True), SQUARE),
    "lstsq": (lambda lib, a, b: lib.linalg.lstsq(a, b, driver="gels")[:2], TALL, (2, 4, 3)),
    "matrix_exp": (lambda lib, a: a.matrix_exp(), SQUARE),
    "matrix_power": (lambda lib, a: [a.matrix_power(n) for n in (-2, 0, 5)], SQUARE),
    "multi_dot": (lambda lib, *chain: lib.linalg.multi_dot(chain), (2,), WIDE, (4, 3), (3, 5)),
    "norms": (lambda lib, a: [lib.linalg.norm(a, p, (2, 0)) for p in ("nuc", -2, 1)], TALL),
    "cond": (lambda lib, a: [lib.linalg.cond(a, p) for p in (None, -2, "nuc")], SQUARE),
    "fft": (lambda lib, x: (lib.fft.fft(x, 5, 0), lib.fft.ifft2(x, norm="ortho")), WIDE),
    "rfft": (lambda lib, x: (lib.fft.rfftn(x.real, (3, 5)), lib.fft.ihfft(x.real)), TALL),
    "irfft": (lambda lib, x: (lib.fft.irfft(x, 5), lib.fft.hfft2(x, norm="forward")), WIDE),
    "stft": (short_time, (2, 14)),
}


def inputs_of(name, lib, dtype, seed=0):
    """The same random tensors for any library."""
    rng, tensors = np.random.default_rng(seed), []
    for shape in CALLS[name][1:]:
        real, imag = rng.standard_normal((2, *shape))
        values = real + 1j * imag if "complex" in dtype else real
        tensors.append(lib.tensor(values.astype(dtype), requires_grad=True))
    return tensors


def results_of(name, lib, inputs):
    results = CALLS[name][0](lib, *inputs)
    return tuple(results) if isinstance(results, tuple | list) else (results,)
