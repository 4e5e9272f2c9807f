"""Collectives that return new tensors and have derivatives, so that one graph spans the ranks.

The gradients are those of the sum of every rank's loss. Backward communicates too, so each rank
must reach the same calls in it, even a rank whose own result is unused.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import backlit
from backlit import Tensor
from backlit.autograd import Function

from .. import _collectives as plain
from .._groups import get_rank, get_world_size
from .._work import ReduceOp

__all__ = [
    "all_gather", "all_reduce", "all_to_all", "all_to_all_single", "broadcast", "gather", "reduce",
    "reduce_scatter", "scatter",
]  # fmt: skip

Map = Callable[..., Sequence[Tensor]]


class Collective(Function):
    """A linear map across ranks. Its derivative is its transpose, to any order."""

    @staticmethod
    def forward(ctx: Any, run: Map, transpose: Map, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.maps = transpose, run
        return tuple(run(*tensors))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Any, ...]:
        return None, None, *Collective.apply(*ctx.maps, *grads)


def _summing(name: str, op: ReduceOp, group: Any, total: Tensor) -> Tensor:
    if op not in (ReduceOp.SUM, ReduceOp.AVG):
        raise NotImplementedError(f"{name} has a derivative for SUM and AVG, but not for {op}")
    return total / get_world_size(group) if op is ReduceOp.AVG else total


def _rooted_maps(root: int, group: Any) -> tuple[Map, Map]:
    def spread(tensor: Tensor) -> list[Tensor]:
        plain.broadcast(copy := tensor.clone(), root, group)
        return [copy]

    def collect(tensor: Tensor) -> list[Tensor]:
        plain.reduce(copy := tensor.clone(), root, group=group)
        return [copy if get_rank() == root else copy.zero_()]

    return spread, collect


def broadcast(tensor: Tensor, src: int, group: Any = None) -> Tensor:
    """Return the tensor of `src` on every rank."""
    return Collective.apply(*_rooted_maps(src, group), tensor)[0]


def reduce(tensor: Tensor, dst: int, op: ReduceOp = ReduceOp.SUM, group: Any = None) -> Tensor:
    """Return the sum of every rank's tensor on `dst`, and zeros elsewhere."""
    spread, collect = _rooted_maps(dst, group)
    return _summing("reduce", op, group, Collective.apply(collect, spread, tensor)[0])


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Any = None) -> Tensor:
    """Return the sum, mean, largest or smallest of every rank's tensor, element by element."""
    if op in (ReduceOp.MAX, ReduceOp.MIN):
        everyone = backlit.stack(all_gather(tensor, group))
        return everyone.amax(0) if op is ReduceOp.MAX else everyone.amin(0)

    def add_up(part: Tensor) -> list[Tensor]:
        plain.all_reduce(copy := part.clone(), group=group)
        return [copy]

    return _summing("all_reduce", op, group, Collective.apply(add_up, add_up, tensor)[0])


def _one_each(model: Tensor, group: Any) -> list[Tensor]:
    return [backlit.zeros_like(model) for _ in range(get_world_size(group))]


def _gathering_maps(root: int, group: Any) -> tuple[Map, Map]:
    def collect(tensor: Tensor) -> list[Tensor]:
        parts = _one_each(tensor, group)
        plain.gather(tensor, parts if get_rank() == root else None, root, group)
        return parts

    def deal(*parts: Tensor) -> list[Tensor]:
        mine = backlit.empty_like(parts[0])
        plain.scatter(mine, parts if get_rank() == root else None, root, group)
        return [mine]

    return collect, deal


def gather(tensor: Tensor, dst: int = 0, group: Any = None) -> tuple[Tensor, ...]:
    """Return each rank's tensor on `dst`, and as many of zeros elsewhere."""
    return Collective.apply(*_gathering_maps(dst, group), tensor)


def scatter(tensors: Sequence[Tensor], src: int = 0, group: Any = None) -> Tensor:
    """Return this rank's tensor from the list of `src`. Other ranks' lists give only the shape."""
    collect, deal = _gathering_maps(src, group)
    return Collective.apply(deal, collect, *tensors)[0]


def _sharing_maps(group: Any) -> tuple[Map, Map]:
    def share(tensor: Tensor) -> list[Tensor]:
        plain.all_gather(parts := _one_each(tensor, group), tensor, group)
        return parts

    def add_up(*parts: Tensor) -> list[Tensor]:
        plain.reduce_scatter(mine := backlit.empty_like(parts[0]), parts, group=group)
        return [mine]

    return share, add_up


def all_gather(tensor: Tensor, group: Any = None) -> tuple[Tensor, ...]:
    """Return each rank's tensor on every rank."""
    return Collective.apply(*_sharing_maps(group), tensor)


def _filled(output: Tensor, result: Tensor) -> Tensor:
    output.detach().copy_(result.detach().view(output.shape))
    return result.view(output.shape)


def reduce_scatter(
    output: Tensor, input_list: Sequence[Tensor], op: ReduceOp = ReduceOp.SUM, group: Any = None
) -> Tensor:
    """Return on rank `i` the sum of every rank's input `i`. `output` gets the values too."""
    share, add_up = _sharing_maps(group)
    (total,) = Collective.apply(add_up, share, *input_list)
    return _filled(output, _summing("reduce_scatter", op, group, total))


def all_to_all(
    output_tensor_list: Sequence[Tensor], input_tensor_list: Sequence[Tensor], group: Any = None
) -> tuple[Tensor, ...]:
    """Send input `i` to rank `i`, and return what each rank sent, which also fills the outputs."""

    def into(models: Sequence[Tensor]) -> Map:
        shapes = [model.shape for model in models]

        def swap(*parts: Tensor) -> list[Tensor]:
            plain.all_to_all(
                places := [parts[0].new_empty(shape) for shape in shapes], parts, group
            )
            return places

        return swap

    results = Collective.apply(
        into(output_tensor_list), into(input_tensor_list), *input_tensor_list
    )
    return tuple(map(_filled, output_tensor_list, results))


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Any = None,
) -> Tensor:
    """As `all_to_all`, for runs of rows: equal ones, unless their sizes are given."""

    def runs(whole: Tensor, rows: Sequence[int] | None) -> Sequence[Tensor]:
        return whole.split(rows) if rows else whole.tensor_split(get_world_size(group))

    places = runs(output.detach(), output_split_sizes)
    return backlit.cat(all_to_all(places, runs(input, input_split_sizes), group))
