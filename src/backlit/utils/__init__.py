"""Data loading, logging and hooks. Each loads on first use."""

import importlib
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    if name in ("_pytree", "checkpoint", "data", "dlpack", "hooks", "tensorboard"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
