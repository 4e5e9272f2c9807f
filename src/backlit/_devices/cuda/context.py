"""The array library, and the current device, which CUDA keeps for each thread."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

from ..._types import device
from .. import gpus

xp = gpus.library()
cupyx = gpus.survey().extensions
_UNCHANGED = nullcontext()


def canonical(wanted: device) -> device:
    """Give a bare "cuda" the current device's index, and check that the device exists."""
    if wanted.index is None:
        return device("cuda", xp.cuda.runtime.getDevice())
    if wanted.index >= (number := gpus.survey().number):
        raise RuntimeError(
            f"CUDA error: invalid device ordinal: there is no {wanted}, as the last device is "
            f"cuda:{number - 1}"
        )
    return wanted


def on(where: device) -> Any:
    """Return a context in which a device is the current one."""
    return _UNCHANGED if xp.cuda.runtime.getDevice() == where.index else xp.cuda.Device(where.index)
