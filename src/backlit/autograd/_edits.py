"""Following an in-place edit made through a view, in a gradient or a tangent of its base."""

from __future__ import annotations

from .._core import Tensor
from .._table.expression import ops
from .._table.strided import Geometry, span
from .._types import DType


def lay_out(values: Tensor, base: Geometry) -> tuple[Tensor, Tensor]:
    """Copy values into flat memory with a base's layout. Return that memory, and the copy."""
    memory = ops._new(values, (span(*base[:2]),), None, 0)
    whole = memory.as_strided(*base[:2])
    whole.copy_(values)
    return memory, whole


def window_on(memory: Tensor, base: Geometry, view: Geometry, view_dtype: DType) -> Tensor:
    """Return the part of such memory that a view of the base covers."""
    shape, strides, offset = view
    if 0 in shape:
        return ops._new(memory, shape, None, None, view_dtype)
    if view_dtype.is_complex == memory.is_complex():
        return memory.as_strided(shape, strides, offset - base[2])
    if memory.is_complex():
        return ops.view_as_real(memory).as_strided(shape, strides, offset - 2 * base[2])
    pairs = memory.as_strided((*shape, 2), (*(2 * s for s in strides), 1), 2 * offset - base[2])
    return ops.view_as_complex(pairs)


def copy_with_window(
    grad: Tensor, base: Geometry, view: Geometry, view_dtype: DType, may_overwrite: bool = False
) -> tuple[Tensor, Tensor]:
    """Return a copy of the base's gradient, and the part of that copy which the view covered.

    A dense gradient that nothing else uses serves as the copy, if it has the base's layout.
    """
    if may_overwrite and (grad.stride(), grad.storage_offset()) == (tuple(base[1]), 0):
        return grad, window_on(grad, base, view, view_dtype)
    memory, whole = lay_out(grad, base)
    return whole, window_on(memory, base, view, view_dtype)
