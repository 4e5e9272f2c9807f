"""`mode="replay"`: record a call once for each kind of arguments, then rerun only its kernels."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

from .. import _core
from .._core import Tensor

# The least recently used recording goes when there are more.
MOST_RECORDINGS = 16


def _swapped(value: Any, swap: Callable[[Tensor], Any]) -> Any:
    """Rebuild nested tuples, lists and dicts, with `swap(tensor)` in place of each tensor."""
    if isinstance(value, Tensor):
        return swap(value)
    if isinstance(value, tuple | list):
        items = [_swapped(item, swap) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    if isinstance(value, dict):
        twin = copy.copy(value)
        for key, item in value.items():
            twin[key] = _swapped(item, swap)
        return twin
    return value


class _Identity:
    """Stands for an object in a key, and keeps it alive so that its id stays its own."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


class _HasGraph(Exception):
    """An argument has a history, which a replay could not send gradients into."""


def _varies(tensor: Tensor) -> bool:
    """Say whether an argument is data. One that takes a gradient is itself part of the program."""
    return not tensor.requires_grad and type(tensor) is Tensor


def _key(value: Any, tensors: list[Tensor]) -> Hashable:
    """Return what must be the same for a recording to apply, and collect the data."""
    if isinstance(value, Tensor):
        if value.grad_fn is not None:
            raise _HasGraph
        if not _varies(value):
            return _Identity(value)
        tensors.append(value)
        return value.shape, value.stride(), value.dtype, value.device
    if isinstance(value, tuple | list):
        return type(value), *[_key(item, tensors) for item in value]
    if isinstance(value, dict):
        return type(value), *[(name, _key(item, tensors)) for name, item in value.items()]
    if isinstance(value, Hashable):
        return type(value), value
    raise TypeError(
        f'an argument of a function compiled with mode="replay" must be a tensor, hashable, or a '
        f"tuple, list or dict of such; got {type(value).__name__}"
    )


class _Recording(NamedTuple):
    program: Any
    modules: list[Any]
    training: list[bool]
    # The result with placeholders for its tensors; None where it is just one tensor.
    layout: list[Any] | None


_PLACEHOLDER = _core.function("_new")(None, (0,), device="cpu")


def _taking_from(tensors: Iterator[Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda _: next(tensors)


class Replayer:
    """Calls one function, by a recording where there is one that applies."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.is_warm = function, False
        # By key. None marks a call that cannot be replayed, since its result has a graph.
        self.recordings: dict[Hashable, list[_Recording] | None] = {}

    def __call__(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if not self.is_warm or _core.recording() or _core.get_interceptors():
            result = _core.call_deferred(self.function, args, keywords)
            self.is_warm = True
            return result
        tensors: list[Tensor] = []
        try:
            arguments = _key((args, keywords), tensors) if args or keywords else None
        except _HasGraph:
            known = None
        else:
            key = arguments, _core.get_grad_enabled(), _core.get_default_dtype()
            known = self.recordings[key] = self.recordings.pop(key, [])
        if known is None:
            return _core.call_deferred(self.function, args, keywords)
        for program, modules, training, layout in known:
            if [module.training for module in modules] != training:
                continue
            if (results := program.replay(tuple(tensors))) is not None:
                return (
                    results[0]
                    if layout is None
                    else _swapped(layout, _taking_from(iter(results)))[0]
                )
        return self._record(key, args, keywords, tensors)

    def _record(
        self, key: Hashable, args: tuple[Any, ...], keywords: dict[str, Any], tensors: list[Tensor]
    ) -> Any:
        outcome: list[Any] = []
        returned: list[Tensor] = []

        def run(stand_ins: tuple[Tensor, ...]) -> list[Tensor]:
            each = iter(stand_ins)
            given, named = _swapped((args, keywords), lambda t: next(each) if _varies(t) else t)
            outcome.append(self.function(*given, **named))
            _swapped(outcome, returned.append)
            return returned

        program, modules = _core.record(run, tuple(tensors))
        if any(tensor.grad_fn is not None and not _is_spent(tensor) for tensor in returned):
            self.recordings[key] = None
        else:
            layout = (
                None
                if isinstance(outcome[0], Tensor)
                else _swapped(outcome, lambda _: _PLACEHOLDER)
            )
            recording = _Recording(
                program, modules, [module.training for module in modules], layout
            )
            self.recordings[key] = [recording, *(self.recordings.get(key) or [])][:MOST_RECORDINGS]
        while sum(len(each) if each else 1 for each in self.recordings.values()) > MOST_RECORDINGS:
            del self.recordings[next(iter(self.recordings))]
        return outcome[0]


def _is_spent(tensor: Tensor) -> bool:
    """Say whether a backward pass has freed the tensor's graph, as it has that of a step's loss."""
    waiting, seen = [tensor.grad_fn], {tensor.grad_fn}
    while waiting:
        node = waiting.pop()
        if node._freed_by is not None:
            return True
        fresh = {parent for parent, _ in node._edges if parent is not None} - seen
        seen |= fresh
        waiting += fresh
    return False
