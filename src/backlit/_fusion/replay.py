"""`mode="replay"`: record a call once for each kind of arguments, then rerun only its kernels."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from .. import _core
from .._core import Tensor
from ..nn._nested import map_tensors
from .arguments import HasGraph, key_of, nested_tensors, setting_of, tensors_held_by, varies
from .refusals import refuse_replaced_state, refuse_while_recording

# The least recently used recording goes when there are more.
MOST_RECORDINGS = 16
REPLAYERS: weakref.WeakSet[Replayer] = weakref.WeakSet()

_PLACEHOLDER = _core.function("_new")(None, (0,), device="cpu")


class _Recording(NamedTuple):
    program: Any
    # The modules and optimizers that it used, and their settings at the time.
    owners: list[Any]
    settings: list[Any]
    # The result with placeholders for its tensors; None where it is just one tensor.
    layout: list[Any] | None


def _filled(layout: list[Any], tensors: tuple[Tensor, ...]) -> Any:
    each = iter(tensors)
    return map_tensors(lambda _: next(each), layout)[0]


def _can_be_rebuilt(result: Any) -> bool:
    """Say whether new tensors with no history, in the same containers, are as good as a result."""
    if isinstance(result, Tensor):
        return not result.requires_grad or (result.grad_fn is not None and _is_spent(result))
    if isinstance(result, tuple | list | dict):
        return all(map(_can_be_rebuilt, result.values() if isinstance(result, dict) else result))
    return not tensors_held_by(result)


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


class Replayer:
    """Calls one function, by a recording where there is one that applies."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.owner = function, getattr(function, "__self__", None)
        # What the first call returned; None until there has been one.
        self.first_results: list[weakref.ref[Tensor]] | None = None
        # By key. None marks a call whose result cannot be rebuilt.
        self.recordings: dict[Hashable, list[_Recording] | None] = {}
        REPLAYERS.add(self)

    def __call__(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if self.first_results is None:
            result = _core.call_deferred(self.function, args, keywords)
            self.first_results = [*map(weakref.ref, nested_tensors(result))]
            return result
        if _core.recording() or _core.get_interceptors() or _core.is_observed():
            return _core.call_deferred(self.function, args, keywords)
        tensors: list[Tensor] = []
        try:
            arguments = key_of((args, keywords), tensors) if args or keywords else None
        except HasGraph:
            known = None
        else:
            modes = _core.get_grad_enabled(), _core.get_default_dtype(), setting_of(self.owner)
            key = arguments, modes
            known = self.recordings[key] = self.recordings.pop(key, [])
        if known is None:
            return _core.call_deferred(self.function, args, keywords)
        for program, owners, settings, layout in known:
            if [*map(setting_of, owners)] != settings:
                continue
            if (results := program.replay(tuple(tensors))) is not None:
                return results[0] if layout is None else _filled(layout, results)
        return self._record(key, args, keywords, tensors)

    def _record(
        self, key: Hashable, args: tuple[Any, ...], keywords: dict[str, Any], tensors: list[Tensor]
    ) -> Any:
        outcome: list[Any] = []

        def run(stand_ins: tuple[Tensor, ...]) -> list[Tensor]:
            each = iter(stand_ins)
            given, named = map_tensors(lambda t: next(each) if varies(t) else t, (args, keywords))
            outcome.append(self.function(*given, **named))
            for stand_in, tensor in zip(stand_ins, tensors, strict=True):
                if stand_in.grad_fn or (stand_in.shape, stand_in.stride()) != (
                    tensor.shape,
                    tensor.stride(),
                ):
                    refuse_while_recording("change the shape or the history of an argument")
            return nested_tensors(outcome)

        program, used = _core.record(run, tuple(tensors))
        if _can_be_rebuilt(outcome):
            self._check_state_is_not_carried(program, nested_tensors(outcome))
            layout = (
                None
                if isinstance(outcome[0], Tensor)
                else map_tensors(lambda _: _PLACEHOLDER, outcome)
            )
            recording = _Recording(program, [u[0] for u in used], [u[1] for u in used], layout)
            self.recordings[key] = [recording, *(self.recordings.get(key) or [])][:MOST_RECORDINGS]
        else:
            self.recordings[key] = None
        while sum(len(each) if each else 1 for each in self.recordings.values()) > MOST_RECORDINGS:
            del self.recordings[next(iter(self.recordings))]
        return outcome[0]

    def _check_state_is_not_carried(self, program: Any, results: list[Tensor]) -> None:
        """Refuse a function that reads its last result, since it would read that one for ever."""
        now = {result._storage_id for result in results}
        for earlier in (reference() for reference in self.first_results or ()):
            if (
                earlier is not None
                and earlier._storage_id not in now
                and program.only_reads(earlier)
            ):
                refuse_replaced_state(earlier._origin)
