"""Size arguments given once for every dimension, under the names that libraries import."""

from collections.abc import Iterable
from functools import partial
from typing import Any


def _per_dimension(dims: int, size: Any) -> tuple[Any, ...]:
    return tuple(size) if isinstance(size, Iterable) else (size,) * dims


def _ntuple(n: int) -> partial[tuple[Any, ...]]:
    return partial(_per_dimension, n)


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    """Strip `prefix`, such as a wrapper's "module.", from the keys that have it, in place."""
    for table in (state_dict, getattr(state_dict, "_metadata", {})):
        for key in list(table):
            if key.startswith(prefix) or (table is not state_dict and key + "." == prefix):
                table[key[len(prefix) :]] = table.pop(key)
