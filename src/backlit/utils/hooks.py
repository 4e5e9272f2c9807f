"""The handle that a hook's registration returns."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from typing import Any, Self

__all__ = ["RemovableHandle"]


class RemovableHandle:
    """Removes a hook, by `remove()` or at the end of a `with` block.

    The hook is the entry `self.id` of `hooks_dict`; `extra_dict` names the tables, if any, that
    hold its options under the same key. None of them is kept alive by the handle.
    """

    next_id = 0

    def __init__(self, hooks_dict: Any, *, extra_dict: Any = None) -> None:
        extras = [extra_dict] if isinstance(extra_dict, dict) else extra_dict or []
        self.__setstate__((hooks_dict, RemovableHandle.next_id, extras))

    def remove(self) -> None:
        """Stop the hook from being called. Removing it twice is harmless."""
        for reference in (self.hooks_dict_ref, *self.extra_dict_ref):
            if (table := reference()) is not None:
                table.pop(self.id, None)

    def __getstate__(self) -> tuple[Any, ...]:
        return self.hooks_dict_ref(), self.id, tuple(extra() for extra in self.extra_dict_ref)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        hooks, self.id, extras = (*state, ())[:3]
        self.hooks_dict_ref = weakref.ref(OrderedDict() if hooks is None else hooks)
        self.extra_dict_ref = tuple(weakref.ref(table) for table in extras if table is not None)
        RemovableHandle.next_id = max(RemovableHandle.next_id, self.id + 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()
