"""A tensor's storage, and its pickle. What they need loads on first use."""

from __future__ import annotations

import importlib
from typing import Any

from .. import _core
from .declare import Tensor, method


@method
def untyped_storage(self: Tensor) -> Any:
    """Return all the memory that this tensor is a view of, as bytes."""
    kind = importlib.import_module("backlit.storage").UntypedStorage
    return kind._over(_core.storage_bytes(self))


@method
def storage(self: Tensor) -> Any:
    """Return all the memory that this tensor is a view of, as elements of its dtype."""
    kind = importlib.import_module("backlit.storage").TypedStorage
    return kind(wrap_storage=self.untyped_storage(), dtype=self.dtype)


@method
def __reduce_ex__(self: Tensor, protocol: Any) -> tuple[Any, ...]:
    return importlib.import_module("backlit._tensor").reduce_tensor(self)


@method
def share_memory_(self: Tensor) -> Tensor:
    """Move the storage to memory that other processes can be given. Other devices' stays."""
    importlib.import_module("backlit.multiprocessing.reductions")._share(self)
    return self


@method
def is_shared(self: Tensor) -> bool:
    """Say whether the storage is in memory that other processes can be given."""
    return importlib.import_module("backlit.multiprocessing.reductions")._is_shared(self)
