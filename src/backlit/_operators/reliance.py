"""Tells `compile`'s recordings when a module or a table of hooks that they rely on changes."""

from __future__ import annotations

import weakref
from typing import Any

from .. import _core

# Each has a method `notice_change`.
REPLAYERS: weakref.WeakSet[Any] = weakref.WeakSet()


def note_change(owner: object, what: str) -> None:
    """Drop the recordings that used `owner`. What a call does while it is recorded is frozen."""
    if REPLAYERS and not _core.recording():
        for replayer in list(REPLAYERS):
            replayer.notice_change(owner, what)
