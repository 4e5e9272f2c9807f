"""Plans the order in which a kernel's threads visit strided, broadcast tensors."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

# Nearly every walk has at most this many dimensions once neighbours are merged.
_USUAL_RANK = 6

Layout = tuple[Sequence[int], Sequence[int]]


class Dimension(NamedTuple):
    """A size, and each tensor's stride along it."""

    size: int
    strides: tuple[int, ...]


def _broadcast_strides(layout: Layout, ndim: int) -> list[int]:
    own = [0 if size == 1 else stride for size, stride in zip(*layout, strict=True)]
    return [0] * (ndim - len(own)) + own


def merged_dimensions(layouts: Sequence[Layout], row_major: bool) -> list[Dimension]:
    """Return the fewest dimensions that cover the first tensor, the innermost first."""
    shape = layouts[0][0]
    steps = zip(*(_broadcast_strides(layout, len(shape)) for layout in layouts), strict=True)
    dims = [Dimension(*dim) for dim in zip(shape, steps, strict=True) if dim[0] != 1][::-1]
    if not row_major:
        # Neighbouring threads should touch neighbouring elements of the first tensor.
        dims.sort(key=lambda dim: dim.strides[0])
    merged = dims[:1] or [Dimension(1, (0,) * len(layouts))]
    for dim in dims[1:]:
        inner = merged[-1]
        if all(a == inner.size * b for a, b in zip(dim.strides, inner.strides, strict=True)):
            merged[-1] = Dimension(inner.size * dim.size, inner.strides)
        else:
            merged.append(dim)
    return merged


def in_packs(dims: list[Dimension], lanes: int, written: Sequence[bool]) -> list[Dimension] | None:
    """Return a walk over aligned packs of `lanes` neighbours, if the layouts allow one."""
    inner, *outer = dims
    for i, stride in enumerate(inner.strides):
        is_broadcast = stride == 0 and not written[i]
        is_aligned = stride == 1 and all(dim.strides[i] % lanes == 0 for dim in outer)
        if inner.size % lanes or not (is_broadcast or is_aligned):
            return None
    return [Dimension(inner.size // lanes, tuple(s * lanes for s in inner.strides)), *outer]


def count_of(dims: list[Dimension]) -> int:
    """Return the number of places that a walk visits."""
    return math.prod(dim.size for dim in dims)


def encode(dims: list[Dimension]) -> tuple[bytes, int]:
    """Return `Walk` of elements.cuh as bytes, and its rank."""
    rank = max(len(dims), _USUAL_RANK)
    words = [count_of(dims), len(dims), *(n for dim in dims for n in (dim.size, *dim.strides))]
    words += [0] * ((rank - len(dims)) * (1 + len(dims[0].strides)))
    return struct.pack(f"{len(words)}q", *words), rank
