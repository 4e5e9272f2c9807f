"""Attaching a handler to the dispatch point."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _core

Handler = Callable[[_core.Operator, tuple[Any, ...]], Any]


class intercepting:
    """Inside it, this thread's primitives go to `handler(op, args)` before any other handler."""

    def __init__(self, handler: Handler) -> None:
        self.handler = handler

    def __enter__(self) -> None:
        _core.set_interceptors((self.handler, _core.get_interceptors()))

    def __exit__(self, *exception: object) -> None:
        # Scopes need not end in the order that they began, as in a generator.
        remaining = handlers()
        if self.handler in remaining:
            remaining.remove(self.handler)
        chain: Any = None
        for handler in reversed(remaining):
            chain = handler, chain
        _core.set_interceptors(chain)


def handlers() -> list[Handler]:
    """Return the handlers in force, the first to be called first."""
    found, chain = [], _core.get_interceptors()
    while chain:
        handler, chain = chain
        found.append(handler)
    return found


def is_under_vmap() -> bool:
    """Say whether a `vmap` is running, under which a shared tensor cannot be filled with draws."""
    return bool(_core.get_interceptors()) and any(hasattr(h, "randomness") for h in handlers())
