"""The standard `multiprocessing`, with `spawn`, and with tensors passed as shared memory."""

from multiprocessing import *

from . import reductions
from .spawn import (
    ProcessContext,
    ProcessExitedException,
    ProcessRaisedException,
    spawn,
    start_processes,
)

_STRATEGIES = {"file_descriptor", "file_system"}
_strategy = "file_descriptor"


def get_all_sharing_strategies() -> set[str]:
    """Return the names that `set_sharing_strategy` takes."""
    return set(_STRATEGIES)


def get_sharing_strategy() -> str:
    """Return the name last given to `set_sharing_strategy`."""
    return _strategy


def set_sharing_strategy(new_strategy: str) -> None:
    """Take a hint that changes nothing: memory is always passed as a file descriptor."""
    global _strategy
    if new_strategy not in _STRATEGIES:
        raise ValueError(f"the sharing strategies are {sorted(_STRATEGIES)}, not {new_strategy!r}")
    _strategy = new_strategy
