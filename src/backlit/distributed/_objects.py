"""Sending Python objects as pickles. They always go through the host, so `device` is a hint."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Mapping
from typing import Any

import backlit

from ._call import for_members, peer
from ._groups import ProcessGroup

__all__ = ["all_gather_object", "broadcast_object_list", "gather_object", "scatter_object_list"]


def _exchange(
    name: str, group: ProcessGroup, sent: Mapping[int, bytes], senders: Iterable[int]
) -> list[Any]:
    """Send each pickle to its rank, and return the objects from `senders`."""
    group._job.check_process()
    with backlit.device("cpu"):
        unique = {id(data): data for data in sent.values()}
        packed = {
            key: backlit.frombuffer(bytearray(data), dtype=backlit.uint8)
            for key, data in unique.items()
        }
        sizes = {rank: backlit.tensor(0) for rank in senders}
        announced = {rank: backlit.tensor(len(data)) for rank, data in sent.items()}
        group._host.exchange(name, announced, sizes).wait()
        pickles = {rank: bytearray(size.item()) for rank, size in sizes.items()}
        places = {
            rank: backlit.frombuffer(data, dtype=backlit.uint8) for rank, data in pickles.items()
        }
    group._host.exchange(
        name, {rank: packed[id(data)] for rank, data in sent.items()}, places
    ).wait()
    return [pickle.loads(data) for data in pickles.values()]


def _check_length(name: str, items: Any, length: int) -> None:
    if not isinstance(items, list) or len(items) != length:
        raise ValueError(f"{name} must be a list of {length} items")


@for_members
def all_gather_object(object_list: list[Any], obj: Any, group: Any = None) -> None:
    """Fill a list, on every rank, with each rank's object."""
    everyone = range(group.size())
    _check_length("object_list", object_list, group.size())
    sent = dict.fromkeys(everyone, pickle.dumps(obj))
    object_list[:] = _exchange("all_gather_object", group, sent, everyone)


def gathered(obj: Any, group: ProcessGroup) -> list[Any]:
    """Return every rank's object."""
    objects = [None] * group.size()
    all_gather_object(objects, obj, group)
    return objects


@for_members
def gather_object(
    obj: Any,
    object_gather_list: Any = None,
    dst: int | None = None,
    group: Any = None,
    group_dst: int | None = None,
) -> None:
    """Fill a list on `dst`, by default the first rank, with each rank's object."""
    root = peer(group, dst, group_dst, 0)
    senders = range(group.size() if root == group.rank() else 0)
    if senders:
        _check_length("object_gather_list", object_gather_list, group.size())
    if objects := _exchange("gather_object", group, {root: pickle.dumps(obj)}, senders):
        object_gather_list[:] = objects


@for_members
def broadcast_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Any = None,
    device: Any = None,
    group_src: int | None = None,
) -> None:
    """Overwrite every rank's list with that of `src`, by default the first rank.

    Objects travel through the host, so `device` changes nothing.
    """
    root = peer(group, src, group_src, 0)
    if root == group.rank():
        others = (rank for rank in range(group.size()) if rank != root)
        _exchange(
            "broadcast_object_list", group, dict.fromkeys(others, pickle.dumps(object_list)), ()
        )
    else:
        (object_list[:],) = _exchange("broadcast_object_list", group, {}, [root])


@for_members
def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: Any = None,
    src: int | None = None,
    group: Any = None,
    group_src: int | None = None,
) -> None:
    """Give each rank, as the first item of its output, its object from the list of `src`."""
    root, sent = peer(group, src, group_src, 0), {}
    if root == group.rank():
        _check_length("scatter_object_input_list", scatter_object_input_list, group.size())
        sent = dict(enumerate(map(pickle.dumps, scatter_object_input_list)))
    scatter_object_output_list[:1] = _exchange("scatter_object_list", group, sent, [root])
