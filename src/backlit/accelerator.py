"""`backlit.cuda`, under names that do not say which kind of device it is."""

from __future__ import annotations

from . import _types
from .cuda import (
    is_available,
    synchronize,
)

__all__ = [
    *("current_accelerator", "current_device_index", "current_stream", "device_count"),
    *("device_index", "empty_cache", "is_available", "max_memory_allocated", "memory_allocated"),
    *("memory_reserved", "reset_peak_memory_stats", "set_device_index", "set_stream"),
    "synchronize",
]


def current_accelerator(check_available: bool = False) -> _types.device | None:
    """Return `device("cuda")`, or None if there is none. That is always checked."""
    return _types.device("cuda") if is_available() else None
