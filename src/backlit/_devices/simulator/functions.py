"""Stands in for CuPy's functions, by NumPy's and SciPy's behind a check of each call."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from . import cuda
from .array import Capsule, apply, ndarray, on_device, refuse_sequences
from .offered import CONSTANTS, ELEMENTWISE, FUNCTIONS, check_call

_MODULES = {name.rpartition(".")[0] for name in (*FUNCTIONS, *ELEMENTWISE)}


def _host_version(path: str) -> Any:
    module, _, name = (path if path.startswith("scipy.") else f"numpy.{path}").rpartition(".")
    return getattr(importlib.import_module(module), name)


def _checked(path: str) -> Any:
    function = _host_version(path)
    parameters = FUNCTIONS.get(path, "*operands out dtype")

    def call(*args: Any, **keywords: Any) -> Any:
        check_call(path, parameters, args, keywords)
        if path in ELEMENTWISE:
            refuse_sequences(path, args)
        return apply(function, *args, **keywords)

    return call


class Namespace:
    """`cupy` or one of its modules; "scipy.special" is `cupyx.scipy.special`."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __getattr__(self, name: str) -> Any:
        path = f"{self._path}.{name}".lstrip(".")
        if path in CONSTANTS:
            found = _host_version(path)
        elif path in FUNCTIONS or path in ELEMENTWISE:
            found = _checked(path)
        elif path in _MODULES:
            found = Namespace(path)
        else:
            raise AttributeError(
                f"the CUDA simulator has no `{path}`. If CuPy has, list it in offered.py."
            )
        setattr(self, name, found)
        return found


def asarray(a: Any, dtype: Any = None, order: Any = None) -> ndarray:
    """Share device memory, or copy the host's."""
    if not isinstance(a, ndarray) and hasattr(a, "__cuda_array_interface__"):
        described = type("Described", (), {"__array_interface__": a.__cuda_array_interface__})()
        described.owner = a
        a = on_device(np.asarray(described), cuda.runtime.getDevice())
    if isinstance(a, ndarray):
        return apply(np.asarray, a, dtype, order)
    return on_device(np.array(a, dtype, order=order), cuda.runtime.getDevice())


def from_dlpack(array: Any) -> ndarray:
    """Open a capsule, or ask an array for one."""
    if hasattr(array, "__dlpack__"):
        with cuda.Device(array.__dlpack_device__()[1]):
            array = array.__dlpack__(stream=cuda.get_current_stream().ptr or 1)
    if not isinstance(array, Capsule):
        raise BufferError("the CUDA simulator cannot share the memory of a real GPU")
    return array.array
