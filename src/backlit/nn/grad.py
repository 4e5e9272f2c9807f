"""A convolution's gradients as functions, for a `backward` that is written by hand."""

from __future__ import annotations

from collections.abc import Sequence

from backlit import Tensor
from backlit._table.entry import TABLE
from backlit.nn.functional._windows import Sizes, per_axis

__all__ = [
    "conv1d_input", "conv1d_weight", "conv2d_input", "conv2d_weight", "conv3d_input",
    "conv3d_weight",
]  # fmt: skip

_RULES = TABLE["convolution"].derivatives


def _geometry(axes: int, stride: Sizes, padding: Sizes, dilation: Sizes) -> list[tuple[int, ...]]:
    given = ("stride", stride, 1), ("padding", padding, 0), ("dilation", dilation, 1)
    return [per_axis(name, value, axes, least) for name, value, least in given]


def conv2d_input(
    input_size: Sequence[int],
    weight: Tensor,
    grad_output: Tensor,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Return the gradient of a convolution's input, from that of its output."""
    geometry = _geometry(weight.ndim - 2, stride, padding, dilation)
    return _RULES["input"](grad_output, weight, tuple(input_size), False, *geometry, groups)


def conv2d_weight(
    input: Tensor,
    weight_size: Sequence[int],
    grad_output: Tensor,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Return the gradient of a convolution's weight, from that of its output."""
    geometry = _geometry(input.ndim - 2, stride, padding, dilation)
    return _RULES["weight"](grad_output, input, tuple(weight_size), False, *geometry, groups)


conv1d_input = conv3d_input = conv2d_input
conv1d_weight = conv3d_weight = conv2d_weight
