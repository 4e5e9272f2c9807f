"""Finds the library that drives the `cuda` devices: CuPy, or the simulator if that is asked for."""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
import os
import sys
from functools import cache
from typing import Any, NamedTuple

SIMULATOR = "BACKLIT_CUDA_SIMULATOR"
_ADVICE = (
    "To stay on the CPU, use device='cpu'. To try a program without a GPU, set "
    f"{SIMULATOR}=1 in the environment."
)


class OutOfMemoryError(RuntimeError):
    """A GPU has no room for a tensor. Others may be freed, and the program can go on."""

    __module__ = "backlit"


class Gpus(NamedTuple):
    """What this process can use; with no devices, `obstacle` says what is missing."""

    library: Any = None
    extensions: Any = None
    number: int = 0
    obstacle: str = ""


def _simulated(setting: str) -> Gpus:
    if not setting.isdecimal():
        raise ValueError(f"{SIMULATOR} must be a number of devices, but is {setting!r}")
    simulator = importlib.import_module(f"{__package__}.simulator")
    simulator.cuda.plug_in(int(setting))
    print(
        f"backlit: {SIMULATOR}={setting}, so `cuda` is simulated on the CPU. No GPU is used.",
        file=sys.stderr,
    )
    return Gpus(simulator, simulator.cupyx, int(setting))


def _has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


@cache
def survey() -> Gpus:
    """Look for devices, once. CuPy is slow to import, so it is left alone without a driver."""
    if (setting := os.environ.get(SIMULATOR, "")) not in ("", "0"):
        return _simulated(setting)
    missing = [] if _has_driver() else ["this machine has no NVIDIA driver"]
    if not importlib.util.find_spec("cupy"):
        missing.append(
            "CuPy is not installed (add it with backlit's extra `cuda13` or `cuda12`, as in "
            'pip install ".[cuda13]")'
        )
    if missing:
        return Gpus(obstacle=", and ".join(missing))
    try:
        cupy, cupyx = map(importlib.import_module, ("cupy", "cupyx"))
        number = cupy.cuda.runtime.getDeviceCount()
    except (ImportError, RuntimeError) as error:
        return Gpus(obstacle=f"CuPy could not start ({error})")
    return Gpus(
        cupy, cupyx, number, "" if number else "no GPU is visible; see CUDA_VISIBLE_DEVICES"
    )


def library() -> Any:
    """Return CuPy or its simulator, or raise an error that says what is missing."""
    found = survey()
    if not found.number:
        raise RuntimeError(f"CUDA is not available: {found.obstacle}. {_ADVICE}")
    return found.library
