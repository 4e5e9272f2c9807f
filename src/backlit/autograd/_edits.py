"""The backward step of an in-place edit made through a view."""

from __future__ import annotations

from .._core import Tensor
from .._table.expression import ops
from .._table.strided import Geometry, span
from .._types import DType


def copy_with_window(
    grad: Tensor, base: Geometry, view: Geometry, view_dtype: DType
) -> tuple[Tensor, Tensor]:
    """Return a copy of the base's gradient, and the part of that copy which the view covered."""
    memory = ops._new(grad, (span(*base[:2]),), None, 0)
    whole = memory.as_strided(*base[:2])
    whole.copy_(grad)
    shape, strides, offset = view
    if 0 in shape:
        return whole, ops._new(grad, shape, None, None, view_dtype)
    if view_dtype.is_complex == grad.is_complex():
        return whole, memory.as_strided(shape, strides, offset - base[2])
    if grad.is_complex():
        return whole, ops.view_as_real(memory).as_strided(shape, strides, offset - 2 * base[2])
    pairs = memory.as_strided((*shape, 2), (*(2 * s for s in strides), 1), 2 * offset - base[2])
    return whole, ops.view_as_complex(pairs)
