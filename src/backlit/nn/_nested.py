"""Finds and replaces the tensors in a model's arguments and results."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from backlit import Tensor


def tensors_within(value: Any) -> Iterator[Tensor]:
    """Yield the tensors in nested lists, tuples, mappings and dataclasses."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_within(item)
    elif dataclasses.is_dataclass(value):
        yield from tensors_within([getattr(value, f.name, None) for f in dataclasses.fields(value)])


def map_tensors(function: Callable[..., Any], value: Any, *others: Any) -> Any:
    """Rebuild nested lists, tuples and dicts from the tensors in the same place of each value."""
    if isinstance(value, Tensor):
        return function(value, *others)
    if isinstance(value, dict):
        rebuilt = copy.copy(value)
        for key, item in value.items():
            rebuilt[key] = map_tensors(function, item, *(other[key] for other in others))
        return rebuilt
    if isinstance(value, list | tuple):
        items = [map_tensors(function, *row) for row in zip(value, *others, strict=True)]
        return getattr(value, "_make", type(value))(items)
    return value
