"""Blocks of device memory from CuPy's pool, their statistics, and page-locked host memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ... import _core
from ..._core import Tensor
from ..._types import CPU, device
from ..gpus import OutOfMemoryError
from .context import on, xp

_GRANULE = 512  # The pool rounds every request up to this.


@dataclass
class Usage:
    """The bytes that a device's tensors hold, now and at most."""

    live: int = 0
    peak: int = 0


usage: defaultdict[device, Usage] = defaultdict(Usage)


class Block:
    """Owns a storage's memory, and counts it for as long as it lives."""

    __slots__ = ("account", "holder", "size", "streams")

    def __init__(self, holder: Any, size: int, where: device) -> None:
        self.holder, self.size = holder, -(-size // _GRANULE) * _GRANULE
        self.streams: tuple[Any, ...] = ()
        self.account = account = usage[where]
        account.live += self.size
        account.peak = max(account.peak, account.live)

    def __del__(self) -> None:
        self.account.live -= self.size
        # The pool orders reuse only with the stream that the block came from.
        for stream in self.streams:
            stream.synchronize()


def _shortage(where: device, detail: str) -> OutOfMemoryError:
    with on(where):
        free, total = xp.cuda.runtime.memGetInfo()
    return OutOfMemoryError(
        f"CUDA out of memory. {detail} {where} has {total / 2**20:,.0f} MiB, of which "
        f"{free / 2**20:,.0f} MiB are free and tensors hold {usage[where].live / 2**20:,.0f} MiB. "
        "Use a smaller batch, or drop tensors and graphs that are no longer needed."
    )


def allocate(where: device, size: int) -> tuple[int, Any]:
    """Return the address of a new block, and the object that owns it."""
    try:
        with on(where):
            pointer = xp.cuda.alloc(size)
    except xp.cuda.memory.OutOfMemoryError:
        raise _shortage(where, f"Tried to allocate {size / 2**20:,.2f} MiB.") from None
    return pointer.ptr, Block(pointer, size, where)


@contextmanager
def reporting_shortage(where: device) -> Iterator[None]:
    """Give the usual error where CuPy itself runs out of memory for a result or for scratch."""
    try:
        yield
    except xp.cuda.memory.OutOfMemoryError as error:
        raise _shortage(where, f"CuPy says: {error}") from None


def reserved(where: device) -> int:
    """Return the bytes that the pool holds on a device, in use or not."""
    with on(where):
        return int(xp.get_default_memory_pool().total_bytes())


def release_unused() -> None:
    """Give the pool's free blocks back to the driver, on every device that has been used."""
    for where in tuple(usage):
        with on(where):
            xp.get_default_memory_pool().free_all_blocks()


def record_stream(tensor: Tensor, stream: Any) -> None:
    """Keep a tensor's memory from being reused while another stream may still be working on it."""
    owner = _core.storage_owner(tensor)
    if isinstance(owner, Block) and stream not in owner.streams:
        owner.streams += (stream,)


class Pinned:
    """Owns page-locked host memory, which a GPU can read without a staging copy."""

    def __init__(self, size: int) -> None:
        self.pointer = xp.cuda.alloc_pinned_memory(max(size, 1))


def pinned_like(model: Tensor) -> Tensor:
    """Return an uninitialised host tensor in page-locked memory."""
    owner = Pinned(model.numel() * model.element_size())
    strides = _core.dense_strides(model)
    return _core.from_pointer(
        owner.pointer.ptr, model.shape, strides, model.dtype, CPU, owner, False
    )
