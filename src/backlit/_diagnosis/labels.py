"""Names for all the tensors in a graph, most of which no longer exist."""

from __future__ import annotations

from typing import Any

from .._core import Node, Tensor
from .._types import Origin
from . import leaves, names, source
from .finding import location
from .graphs import is_leaf_node
from .replay import Edge, Graph


def operation_of(node: Node) -> str:
    """Return the plain name of what a node records, such as `mul` or a `Function`'s name."""
    if hasattr(node, "_forward_cls"):
        return node._forward_cls.__name__
    return names.operation(node._origin) if node._origin.operator else type(node).__name__


def place_and_code(origin: Origin) -> tuple[str, str]:
    """Return `train.py:12` and that line's text, or as much as is known."""
    if origin.code is None:
        return "", ""
    return location(origin.file, origin.line), source.line_text(origin.file, origin.line) or ""


class Labels:
    """Names tensors by the user's variables, or else by the code that made them."""

    def __init__(self, graph: Graph | None = None) -> None:
        self.variables = list(names.reachable())
        self._live: dict[Any, list[str]] = {}
        self._made: dict[tuple[int, int], tuple[str | None, Any]] = {}
        for name, value in self.variables:
            self._live.setdefault(id(value), []).append(name)
            if isinstance(value, Tensor) and value.grad_fn:
                self._live.setdefault((value.grad_fn, value.output_nr), []).append(name)
        # One call may record several nodes, and only the last is what the call returned.
        self._inner = {
            target
            for step in (graph.steps.values() if graph else ())
            for target, _ in step.inputs
            if target._origin[:2] == step.node._origin[:2] and type(target) is not type(step.node)
        }

    def _made_name(self, origin: Origin) -> str | None:
        key = id(origin.code), origin.offset  # Hashing code takes time in its length.
        if key not in self._made:
            self._made[key] = names.made_name(origin), origin.code
        return self._made[key][0]

    def _best(self, key: Any, origin: Origin) -> str | None:
        live, made = self._live.get(key, []), self._made_name(origin)
        return made if made in live or not live else live[0]

    def of_object(self, value: Any) -> str | None:
        """Return code that reaches a module or an optimizer."""
        return next(iter(self._live.get(id(value), ())), None)

    def owner_of_grad(self, grad: Tensor) -> Tensor | None:
        """Return the user's tensor whose `.grad` this is, if there is one."""
        tensors = (value for _, value in self.variables if isinstance(value, Tensor))
        return next((tensor for tensor in tensors if tensor._grad is grad), None)

    def of_tensor(self, tensor: Tensor) -> str:
        """Return a tensor's name."""
        is_unnamed = id(tensor) not in self._live and tensor.requires_grad and not tensor.is_leaf
        if is_unnamed and (owner := self.owner_of_grad(tensor)) is not None:
            return f"{self.of_tensor(owner)}.grad"
        if leaves.is_parameter(tensor):
            # A loop's `p` says less about a parameter than its path in the model does.
            paths = [name for name in self._live.get(id(tensor), ()) if not name.isidentifier()]
            is_own = self._made_name(tensor._origin) in self._live.get(id(tensor), ())
            if paths and not is_own:
                return next((path for path in paths if "." in path), paths[0])
        return self._best(id(tensor), tensor._origin) or "tensor"

    def of_edge(self, edge: Edge) -> str:
        """Return the name of the tensor that an edge stands for."""
        node, index = edge
        if is_leaf_node(node):
            return self.of_tensor(node.variable)
        is_named = edge in self._live or (node not in self._inner and node._output_count == 1)
        if is_named and (name := self._best(edge, node._origin)):
            return name
        return operation_of(node) + f"[{index}]" * (node._output_count > 1)
