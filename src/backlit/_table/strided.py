"""Views given by raw strides, and the gradient that flows back through any layout."""

from typing import Any

from .entry import primitive
from .expression import ops
from .views import view

Geometry = tuple[tuple[int, ...], tuple[int, ...], int]


def span(shape: Any, strides: Any) -> int:
    """Return how many elements of storage a layout reaches."""
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def may_overlap(shape: Any, strides: Any) -> bool:
    """Say whether two elements of a layout may share a place."""
    reach = 0
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += (size - 1) * stride
    return False


def in_real_units(geometry: Geometry) -> Geometry:
    """Return the layout that `view_as_real` gives a complex tensor of this one."""
    shape, strides, offset = geometry
    return (*shape, 2), (*(2 * stride for stride in strides), 1), 2 * offset


def _add_through(memory: Any, values: Any, geometry: Geometry) -> None:
    if not may_overlap(*geometry[:2]):
        memory.as_strided(*geometry).add_(values)
        return
    places = ops.library.arange(memory.numel(), device=memory.device).as_strided(*geometry)
    ops._index_put_(memory, (places,), values, True)


def _restride(grad: Any, source: Geometry, target: Geometry) -> Any:
    """Lay a gradient out in memory as `source`, and read that memory as `target`."""
    if grad.numel() == 0 or 0 in target[0]:
        return ops._new(grad, target[0], None, 0)
    start = min(source[2], target[2])
    source, target = (*source[:2], source[2] - start), (*target[:2], target[2] - start)
    length = max(offset + span(shape, strides) for shape, strides, offset in (source, target))
    memory = ops._new(grad, (length,), None, 0)
    _add_through(memory, grad, source)
    if may_overlap(*target[:2]):
        # Elements that share a place share its gradient.
        counts = ops._new(None, (length,), None, 0, grad.dtype, grad.device)
        _add_through(counts, ops._new(counts, (), None, 1), target)
        memory = memory / ops.where(counts == 0, 1, counts)
    return memory.as_strided(*target)


def _as_strided_transpose(
    grad: Any,
    input_geometry: Geometry,
    input_dtype: Any,
    size: Any,
    stride: Any,
    storage_offset: Any,
) -> Any:
    source = size, stride, input_geometry[2] if storage_offset is None else storage_offset
    # A view that was edited in place gets this node too, and it may be `.real` or its like.
    if input_dtype.is_complex and not grad.is_complex():
        pairs = _restride(grad, source, in_real_units(input_geometry))
        return ops.view_as_complex(pairs.contiguous())
    if grad.is_complex() and not input_dtype.is_complex:
        return _restride(ops.view_as_real(grad), in_real_units(source), input_geometry)
    return _restride(grad, source, input_geometry)


def _as_strided_accumulate(
    buffer: Any, grad: Any, input_geometry: Geometry, size: Any, stride: Any, storage_offset: Any
) -> Any:
    shape, strides, first = input_geometry
    offset = first if storage_offset is None else storage_offset
    # The buffer is dense, so with the input's strides it is a model of the input's memory.
    is_inside = first <= offset <= first + buffer.numel() - span(size, stride)
    if is_inside and buffer.stride() == tuple(strides) and not may_overlap(size, stride):
        return buffer.as_strided(size, stride, offset - first + buffer.storage_offset()).add_(grad)
    return buffer.add_(_restride(grad, (size, stride, offset), (shape, strides, first)))


view(
    "as_strided(input: Tensor, size: Ints, stride: Ints, storage_offset: int | None = None)",
    grad_fn="AsStridedBackward0",
    in_place="AsStridedBackward1",
    traced=False,
    transpose=_as_strided_transpose,
    accumulate=_as_strided_accumulate,
    batching="views.as_strided",
    samples=lambda t: [(t(8), (2, 3), (3, 1), 1), (t(6), (4, 3), (1, 1))],
    doc="View the tensor's storage through any shape, strides and offset.",
)
primitive(
    "_reinterpret(input: Tensor, size: Ints, stride: Ints, storage_offset: int, dtype: DType)",
    kernel="as_strided",
    view=True,
    batching="views.as_strided",
    doc="The same for the bytes as another dtype, with no gradient.",
)
