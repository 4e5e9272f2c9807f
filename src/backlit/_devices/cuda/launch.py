"""Compiles kernels on first use, packs their arguments, and starts them."""

from __future__ import annotations

import math
import struct
from array import array
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from ..._core import Tensor
from .context import on, xp
from .source import Kernel, module_source

OPTIONS = ("--std=c++17",)
# Nearly every walk has at most this many dimensions once neighbours are merged.
_USUAL_RANK = 6
_THREADS = 256
_MOST_BLOCKS = 1 << 16

compiled: dict[Kernel, Any] = {}

Layout = tuple[Sequence[int], Sequence[int]]


def build(kernels: Iterable[Kernel]) -> None:
    """Compile, as one module, those of the kernels that are new."""
    if new := [kernel for kernel in dict.fromkeys(kernels) if kernel not in compiled]:
        module = xp.RawModule(code=module_source(new), options=OPTIONS)
        compiled.update({kernel: module.get_function(kernel.name) for kernel in new})


def _broadcast_strides(layout: Layout, ndim: int) -> list[int]:
    own = [0 if size == 1 else stride for size, stride in zip(*layout, strict=True)]
    return [0] * (ndim - len(own)) + own


@lru_cache(maxsize=4096)
def _plan(layouts: tuple[Layout, ...], row_major: bool) -> tuple[bytes, int]:
    """Return `Walk` of elements.cuh as bytes, and its rank."""
    shape = layouts[0][0]
    steps = zip(*(_broadcast_strides(layout, len(shape)) for layout in layouts), strict=True)
    dims = [(size, step) for size, step in zip(shape, steps, strict=True) if size != 1][::-1]
    if not row_major:
        # Neighbouring threads should touch neighbouring elements of the first tensor.
        dims.sort(key=lambda dim: dim[1][0])
    merged = dims[:1] or [(1, (0,) * len(layouts))]
    for size, step in dims[1:]:
        inner_size, inner_step = merged[-1]
        if all(a == inner_size * b for a, b in zip(step, inner_step, strict=True)):
            merged[-1] = inner_size * size, inner_step
        else:
            merged.append((size, step))
    rank = max(len(merged), _USUAL_RANK)
    words = [math.prod(shape), len(merged), *(n for size, step in merged for n in (size, *step))]
    words += [0] * ((rank - len(merged)) * (1 + len(layouts)))
    return struct.pack(f"{len(words)}q", *words), rank


def _pack_number(number: Any) -> bytes:
    if isinstance(number, float):
        return struct.pack("d", number)
    if isinstance(number, complex):
        return struct.pack("2d", number.real, number.imag)
    if not -(2**63) <= number < 2**63:
        raise OverflowError(f"Overflow when unpacking long long: {number}")
    return struct.pack("q", number)


@cache
def _struct_of(size: int) -> np.dtype:
    return np.dtype([("words", np.int64, (size // 8,))])


def launch(label: str, body: str, operands: dict[str, Any], row_major: bool = False) -> None:
    """Run `body` for each element of the first operand, to whose shape the others broadcast.

    With `row_major`, `position` counts in that order, and otherwise in the order of memory.
    """
    first = next(iter(operands.values()))
    where, count = first.device, first.numel()
    if count == 0:
        return
    kinds: list[Any] = []
    layouts, addresses, numbers = [], [], b""
    for value in operands.values():
        if isinstance(value, Tensor):
            # A kernel would crash the process on another device's pointer.
            assert value.device is where, f"{label} got mixed devices"
            kinds.append(value.dtype)
            layouts.append((value.shape, value.stride()))
            addresses.append(value.data_ptr())
        else:
            kinds.append(type(value))
            numbers += _pack_number(value)
    walk, rank = _plan(tuple(layouts), row_major)
    kernel = Kernel(label, body, tuple(operands), tuple(kinds), rank)
    packed = walk + array("Q", addresses).tobytes() + numbers
    # CuPy passes a NumPy array of one element by value.
    arguments = np.frombuffer(packed, _struct_of(len(packed)))
    with on(where):
        if kernel not in compiled:
            build([kernel])
        compiled[kernel]((min(-(-count // _THREADS), _MOST_BLOCKS),), (_THREADS,), (arguments,))
