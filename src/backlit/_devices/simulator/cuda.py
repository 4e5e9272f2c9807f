"""Stands in for `cupy.cuda`: devices, streams, events and memory. All work is done at once."""

from __future__ import annotations

import ctypes
import itertools
import threading
import time
from types import SimpleNamespace
from typing import Any

import numpy as np

CAPACITY = 2**32  # The bytes of each device.
_GRANULE = 512


class SimulatorError(RuntimeError):
    """On a GPU, the call would have failed, crashed, or silently done something else."""


class _Thread(threading.local):
    def __init__(self) -> None:
        self.device = 0
        self.streams: dict[int, Stream] = {}


_thread = _Thread()
_used: list[int] = []
# How often values have left a device, by which tests find hidden trips through the host.
traffic = SimpleNamespace(to_host=0)


def plug_in(count: int) -> None:
    """Make the devices."""
    _used[:] = [0] * count


class Device:
    """One device; as a context, the current one."""

    def __init__(self, device: int | None = None) -> None:
        self.id = _thread.device if device is None else device

    def __enter__(self) -> Device:
        self._before = _thread.device
        runtime.setDevice(self.id)
        return self

    def __exit__(self, *args: Any) -> None:
        _thread.device = self._before

    def synchronize(self) -> None:
        """Nothing is ever pending."""


class Event:
    """A moment in a stream's work."""

    done = True

    def __init__(self, block: bool = False, disable_timing: bool = False) -> None:
        self._timed, self._device = not disable_timing, _thread.device
        self._time: float | None = None

    def record(self, stream: Stream | None = None) -> None:
        """Note the time."""
        if (stream or get_current_stream()).device_id not in (-1, self._device):
            raise SimulatorError("an event must be recorded on the device that it was made on")
        self._time = time.perf_counter() if self._timed else None

    def synchronize(self) -> None:
        """Nothing is ever pending."""


def get_elapsed_time(start_event: Event, end_event: Event) -> float:
    """Return the milliseconds between two events."""
    if start_event._time is None or end_event._time is None:
        raise SimulatorError("both events must have been recorded, with timing")
    return 1000 * (end_event._time - start_event._time)


class Stream:
    """A queue of work on the device that is current when it is made."""

    null: Stream
    done = True
    _handles = itertools.count(3)  # CUDA gives 0, 1 and 2 meanings of their own.

    def __init__(
        self, null: bool = False, non_blocking: bool = False, *, priority: int | None = None
    ) -> None:
        self.ptr, self.device_id = (0, -1) if null else (next(self._handles), _thread.device)

    def use(self) -> None:
        """Become the current device's current stream."""
        if self.device_id not in (-1, _thread.device):
            raise SimulatorError(f"a stream of device {self.device_id} was used on another")
        _thread.streams[_thread.device] = self

    def synchronize(self) -> None:
        """Nothing is ever pending."""

    def wait_event(self, event: Event) -> None:
        """Nothing is ever pending."""


Stream.null = Stream(null=True)


def get_current_stream() -> Stream:
    """Return the current device's current stream."""
    return _thread.streams.get(_thread.device, Stream.null)


class OutOfMemoryError(MemoryError):
    """A device's capacity would be exceeded."""


class UnownedMemory:
    """Device memory that something else keeps alive."""

    def __init__(self, ptr: int, size: int, owner: Any, device_id: int = -1) -> None:
        self.ptr, self.size, self._owner = ptr, size, owner
        self.device_id = _thread.device if device_id < 0 else device_id


class _Allocation(UnownedMemory):
    def __init__(self, size: int) -> None:
        self._used, self.size, self.device_id = _used, 0, _thread.device
        size = -(-size // _GRANULE) * _GRANULE
        if _used[self.device_id] + size > CAPACITY:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes.")
        block = np.empty(size, np.uint8)
        # As NaN or -1, this shows up a read of what was never written. Beyond it, pages stay free.
        block[: 1 << 24] = 0xFF
        super().__init__(block.ctypes.data if size else 0, size, block)
        _used[self.device_id] += size

    def __del__(self) -> None:
        self._used[self.device_id] -= self.size


class MemoryPointer:
    """A place in a block of device memory."""

    def __init__(self, mem: UnownedMemory, offset: int) -> None:
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id


def alloc(size: int) -> MemoryPointer:
    """Take memory on the current device."""
    return MemoryPointer(_Allocation(size), 0)


class PinnedMemoryPointer:
    """Host memory."""

    def __init__(self, mem: np.ndarray, offset: int) -> None:
        self.mem, self.ptr = mem, mem.ctypes.data + offset


def alloc_pinned_memory(size: int) -> PinnedMemoryPointer:
    """Take host memory."""
    return PinnedMemoryPointer(np.empty(size, np.uint8), 0)


class MemoryPool:
    """A pool that keeps no free blocks."""

    def total_bytes(self) -> int:
        """Return the bytes taken on the current device."""
        return _used[_thread.device]

    def free_all_blocks(self) -> None:
        """There are none."""


def get_default_memory_pool() -> MemoryPool:
    """Return the pool."""
    return MemoryPool()


class runtime:
    """Stands in for `cupy.cuda.runtime`, whose names are CUDA's."""

    memcpyHostToDevice, memcpyDeviceToHost = 1, 2

    @staticmethod
    def getDevice() -> int:
        return _thread.device

    @staticmethod
    def setDevice(device: int) -> None:
        if not 0 <= device < len(_used):
            raise SimulatorError(f"invalid device ordinal {device}")
        _thread.device = device

    @staticmethod
    def getDeviceProperties(device: int) -> dict[str, Any]:
        sizes = {"totalGlobalMem": CAPACITY, "multiProcessorCount": 1}
        return {"name": b"backlit CUDA simulator", "major": 8, "minor": 0, **sizes}

    @staticmethod
    def runtimeGetVersion() -> int:
        return 13000

    @staticmethod
    def memGetInfo() -> tuple[int, int]:
        return CAPACITY - _used[_thread.device], CAPACITY

    @staticmethod
    def memcpyAsync(dst: int, src: int, size: int, kind: int, stream: int) -> None:
        traffic.to_host += kind == runtime.memcpyDeviceToHost
        ctypes.memmove(dst, src, size)

    @staticmethod
    def memcpyPeerAsync(
        dst: int, dstDevice: int, src: int, srcDevice: int, size: int, stream: int
    ) -> None:
        ctypes.memmove(dst, src, size)


memory = SimpleNamespace(OutOfMemoryError=OutOfMemoryError)
