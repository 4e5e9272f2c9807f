"""Nested containers, as their leaves and a structure to put leaves back into."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from .._core import Tensor
from .._operators.results import NamedResults

_SEQUENCES = (tuple, list, deque)
_MAPPINGS = (dict, OrderedDict, defaultdict)
# For users' own containers: how to get their items and a setting, and how to put them together.
REGISTERED: dict[type, tuple[Callable[..., Any], Callable[..., Any]]] = {}


class Branch(NamedTuple):
    """The structure of a container. That of a leaf is None."""

    kind: type
    keys: tuple[Any, ...] | None
    children: tuple[Branch | None, ...]
    # What else its constructor needs: a defaultdict's factory, or a deque's limit.
    setting: Any


def _is_container(value: Any) -> bool:
    kind = type(value)
    if kind in _SEQUENCES or kind in _MAPPINGS:
        return True
    return isinstance(value, tuple) and hasattr(kind, "_fields")


def _take_apart(tree: Any, leaves: list[Any]) -> Branch | None:
    if type(tree) in REGISTERED:
        items, setting = REGISTERED[type(tree)][0](tree)
        return Branch(type(tree), None, tuple([_take_apart(x, leaves) for x in items]), setting)
    if type(tree) is Tensor or not _is_container(tree):
        leaves.append(tree)
        return None
    kind = type(tree)
    keys, items = (tuple(tree), tree.values()) if kind in _MAPPINGS else (None, tree)
    setting = tree.default_factory if kind is defaultdict else kind is deque and tree.maxlen
    return Branch(kind, keys, tuple([_take_apart(item, leaves) for item in items]), setting)


def flatten(tree: Any) -> tuple[list[Any], Branch | None]:
    """Return the leaves in order, and the structure."""
    leaves: list[Any] = []
    return leaves, _take_apart(tree, leaves)


def _assemble(structure: Branch | None, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children, setting = structure
    items = [_assemble(child, leaves) for child in children]
    if kind in REGISTERED:
        return REGISTERED[kind][1](items, setting)
    if keys is not None:
        pairs = zip(keys, items, strict=True)
        return defaultdict(setting, pairs) if kind is defaultdict else kind(pairs)
    if kind is deque:
        return deque(items, setting)
    return kind(items) if kind in _SEQUENCES or issubclass(kind, NamedResults) else kind(*items)


def unflatten(structure: Branch | None, leaves: Iterable[Any]) -> Any:
    """Put leaves into a structure."""
    return _assemble(structure, iter(leaves))


def map_tensors(function: Callable[[Tensor], Any], tree: Any) -> Any:
    """Return the tree with each tensor replaced by what `function` makes of it."""
    if isinstance(tree, Tensor):
        return function(tree)
    leaves, structure = flatten(tree)
    return unflatten(structure, [function(x) if isinstance(x, Tensor) else x for x in leaves])


def _matches(container: Any, structure: Branch) -> bool:
    alike = (type(container), len(container)) == (structure.kind, len(structure.children))
    return alike and all(key in container for key in structure.keys or ())


def spread(prefix: Any, structure: Branch | None) -> list[Any] | None:
    """Give each leaf of a structure the leaf of `prefix` above it; None if they do not match."""
    if not _is_container(prefix):
        if structure is None:
            return [prefix]
        parts = [prefix] * len(structure.children)
    elif structure is None or not _matches(prefix, structure):
        return None
    else:
        parts = list(prefix) if structure.keys is None else [prefix[k] for k in structure.keys]
    leaves = []
    for part, child in zip(parts, structure.children, strict=True):
        if (below := spread(part, child)) is None:
            return None
        leaves += below
    return leaves


class _Star:
    def __repr__(self) -> str:
        return "*"


def describe(structure: Branch | None) -> str:
    """Write a structure out for a message, as in `(*, {'a': *})`."""
    return repr(_assemble(structure, iter(_Star, None)))
