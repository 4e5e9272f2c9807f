"""The arithmetic of weight norm and spectral norm, for both ways of attaching them."""

from __future__ import annotations

import backlit
from backlit import Tensor
from backlit.nn.functional import normalize


def rows_along(weight: Tensor, dim: int) -> Tensor:
    """`weight` as a matrix with one row for each index of `dim`."""
    return weight.movedim(dim, 0).reshape(weight.shape[dim], -1)


def norm_except(weight: Tensor, dim: int) -> Tensor:
    """The length of each slice along `dim`, shaped to broadcast. A `dim` of -1 means the whole."""
    if dim == -1:
        return weight.norm()
    shape = [1] * weight.ndim
    shape[dim] = -1
    return rows_along(weight, dim).norm(dim=1).view(shape)


def output_dim(module: object) -> int:
    """The dimension of a layer's weight that counts its outputs."""
    return 1 if getattr(module, "transposed", False) is True else 0


def random_directions(matrix: Tensor, eps: float) -> list[Tensor]:
    """Starting guesses at the left and right singular vectors."""
    return [normalize(matrix.new_empty(size).normal_(), dim=0, eps=eps) for size in matrix.shape]


def power_iteration(matrix: Tensor, left: Tensor, right: Tensor, steps: int, eps: float) -> None:
    """Move `left` and `right` towards the leading singular vectors, in place."""
    with backlit.no_grad():
        for _ in range(steps):
            left.copy_(normalize(matrix @ right, dim=0, eps=eps))
            right.copy_(normalize(left @ matrix, dim=0, eps=eps))


def sigma(matrix: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """The singular value of these vectors."""
    # Copies, since a second forward pass moves the vectors before the first one's backward.
    return left.clone() @ (matrix @ right.clone())
