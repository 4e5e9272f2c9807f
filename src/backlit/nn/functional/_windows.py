"""What the functions that slide a window over one, two or three axes have in common."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from operator import index
from typing import Concatenate, ParamSpec, TypeVar

Sizes = int | Sequence[int]
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def per_axis(name: str, value: Sizes, axes: int, least: int = 1) -> tuple[int, ...]:
    """Return one checked integer for each axis."""
    values = tuple(map(index, value)) if isinstance(value, tuple | list) else (index(value),)  # type: ignore[arg-type]
    if len(values) not in (1, axes):
        raise RuntimeError(
            f"{name} must either be a single int, or a tuple of {axes}, but got {value}"
        )
    if min(values) < least:
        raise RuntimeError(f"{name} must be at least {least}, but got {value}")
    return values * (axes // len(values))


def in_each_rank(
    general: Callable[Concatenate[int, _Parameters], _Result],
) -> Iterator[Callable[_Parameters, _Result]]:
    """Make `name1d`, `name2d` and `name3d` of `_name`, which first takes the number of axes."""
    signature = inspect.signature(general)
    public = signature.replace(parameters=list(signature.parameters.values())[1:])

    def in_rank(axes: int) -> Callable[_Parameters, _Result]:
        def function(*args: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
            return general(axes, *args, **keywords)

        function.__name__ = function.__qualname__ = f"{general.__name__[1:]}{axes}d"
        function.__doc__, function.__module__ = general.__doc__, general.__module__
        function.__signature__ = public  # type: ignore[attr-defined]
        return function

    return map(in_rank, (1, 2, 3))
