"""Show a computation as one node, where its name or its arguments rule out a plain composite."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from backlit import Tensor
from backlit._operators.declare import Tensors, composite


def _compute(inputs: Tensors, computation: Any) -> Tensor:
    return computation()


@cache
def _operator_shown_as(node: str) -> Callable[..., Tensor]:
    name = node.partition("Backward")[0]
    return composite(name=name, namespace="nn.functional", grad_fn=node)(_compute)


def one_node(node: str, function: Callable[..., Tensor], *args: Any) -> Tensor:
    """`function(*args)`, whose `grad_fn` is named `node` and leads to the tensors in `args`."""
    inputs = [argument for argument in args if isinstance(argument, Tensor)]
    return _operator_shown_as(node)(inputs, partial(function, *args))
