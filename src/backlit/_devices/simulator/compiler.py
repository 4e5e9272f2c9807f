"""Stands in for NVRTC: builds the same CUDA source with the host's C++ compiler, and runs it."""

from __future__ import annotations

import ctypes
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from .cuda import SimulatorError

_FLAGS = ("-x", "c++", "-shared", "-fPIC", "-pipe", "-w", "-fwrapv", "-fno-exceptions")
# Linking the C++ library would take longer than compiling a kernel does.
_LIBRARIES = ("-nodefaultlibs", "-lgcc", "-lm", "-lc") if os.uname().sysname == "Linux" else ()


def _compiler() -> list[str]:
    if given := os.environ.get("CXX"):
        return shlex.split(given)
    if found := next(filter(shutil.which, ("c++", "g++", "clang++")), None):
        return [found]
    raise SimulatorError("the CUDA simulator needs a C++ compiler: install one, or set CXX")


@cache
def _cache_folder() -> Any:
    """Return the user's folder of built kernels, or a temporary one if that cannot be written."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "backlit")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder, None
    except OSError:
        pass
    temporary = tempfile.TemporaryDirectory()
    return Path(temporary.name), temporary


def _build(source: str, options: Sequence[str]) -> Path:
    command = [*_compiler(), *_FLAGS, *options, "-", *_LIBRARIES]
    digest = hashlib.sha256(f"{os.uname().machine} {command} {source}".encode()).hexdigest()
    built = _cache_folder()[0] / f"simulated-{digest[:32]}.so"
    if not built.exists():
        with tempfile.TemporaryDirectory(dir=built.parent) as scratch:
            draft = Path(scratch, built.name)
            run = subprocess.run(
                [*command, "-o", draft], input=source, text=True, capture_output=True
            )
            if run.returncode:
                raise SimulatorError(f"a kernel does not compile:\n{run.stderr[:4000]}")
            draft.replace(built)
    return built


class RawKernel:
    """A kernel whose one parameter is a struct."""

    def __init__(self, code: Any, name: str) -> None:
        self._run = getattr(code, f"simulate_{name}")

    def __call__(self, grid: tuple[int], block: tuple[int], args: tuple[Any]) -> None:
        (blocks,), (threads,), (given,) = grid, block, args
        if not (0 < blocks < 2**31 and 0 < threads <= 1024):
            raise SimulatorError(f"invalid launch of {blocks} blocks of {threads} threads")
        if not (isinstance(given, np.ndarray) and given.size == 1 and given.nbytes <= 4096):
            raise SimulatorError("a struct is passed as an array of one element, of up to 4 KiB")
        if not self._run(blocks, threads, given.tobytes(), given.nbytes):
            raise SimulatorError(f"the kernel's parameter does not have {given.nbytes} bytes")


class RawModule:
    """Compiled source."""

    def __init__(self, code: str, *, options: tuple[str, ...] = ()) -> None:
        builtins = Path(__file__).with_name("builtins.h").read_text()
        entries = [f"SIMULATE({name})" for name in re.findall(r"__global__ void (\w+)", code)]
        source = "\n".join([builtins, code, "namespace backlit {", *entries, "}"])
        # Kernels keep the GIL, since the thread's coordinates are global variables.
        self._library = ctypes.PyDLL(str(_build(source, options)))

    def get_function(self, name: str) -> RawKernel:
        """Return one of its kernels."""
        return RawKernel(self._library, name)
