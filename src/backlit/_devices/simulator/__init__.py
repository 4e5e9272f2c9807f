"""A stand-in for CuPy over host memory, for tests and teaching. It offers only what CuPy does."""

from typing import Any

from . import cuda, cupyx
from .array import ndarray
from .compiler import RawModule
from .cuda import get_default_memory_pool
from .functions import Namespace, asarray, from_dlpack

_namespace = Namespace("")


def __getattr__(name: str) -> Any:
    return globals().setdefault(name, getattr(_namespace, name))
