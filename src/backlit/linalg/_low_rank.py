"""Approximate the leading singular vectors from a random sample (Halko and others, 2011)."""

from __future__ import annotations

import backlit
from backlit import Tensor, linalg


def svd_lowrank(
    A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Return `U`, `S` and `V` of rank `q`, with `A - M` close to `U @ S.diag() @ V.mH`.

    Each of the `niter` rounds brings them closer to the best ones.
    """
    matrix = A if M is None else A - M
    wide = matrix.shape[-2] < matrix.shape[-1]
    tall = matrix.mH if wide else matrix
    probes = backlit.randn(tall.shape[-1], 6 if q is None else q, dtype=A.dtype, device=A.device)
    basis = linalg.qr(tall @ probes)[0]
    for _ in range(2 if niter is None else niter):
        basis = linalg.qr(tall @ linalg.qr(tall.mH @ basis)[0])[0]
    left, values, right = linalg.svd(basis.mH @ tall, full_matrices=False)
    return (right.mH, values, basis @ left) if wide else (basis @ left, values, right.mH)


def pca_lowrank(
    A: Tensor, q: int | None = None, center: bool = True, niter: int = 2
) -> tuple[Tensor, Tensor, Tensor]:
    """As `svd_lowrank`, for a row of features per sample. `V` holds the principal directions."""
    most = min(A.shape[-2:])
    q = min(6, most) if q is None else q
    if not 0 <= q <= most or niter < 0:
        raise ValueError(f"q must be from 0 to {most} and niter at least 0, not {q} and {niter}")
    return svd_lowrank(A - A.mean(-2, True) if center else A, q, niter)
