"""Many processes working as one job, over MPI. `docs/distributed.md` is the manual."""

from importlib import import_module
from typing import Any

from ._collectives import *
from ._groups import *
from ._objects import *
from ._work import DistError, ReduceOp, Work


def __getattr__(name: str) -> Any:
    if name == "nn":
        return import_module(f"{__name__}.nn")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
