"""Passing a batch between processes, as the descriptor of a nameless file that holds its pickle.

The pipe then carries one byte, so a worker never waits for its parent to read, a half-written
batch is never seen, and nothing is left behind if either side is killed.
"""

import os
import pickle
import tempfile
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from typing import IO, Any

from backlit import Tensor


class _BatchPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            if value.requires_grad and not value.is_leaf:
                raise RuntimeError(
                    "a worker cannot send a tensor that is part of a graph: detach() it first"
                )
            # A slice would otherwise take the whole of its dataset along.
            if type(value) is Tensor and value.untyped_storage().nbytes() > value.nbytes:
                compact = value.detach().clone().requires_grad_(value.requires_grad)
                vars(compact).update(vars(value))
                return compact.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        return NotImplemented


def send(connection: Connection, message: object) -> None:
    """Send `message`, or if it cannot be pickled raise having sent nothing."""
    with _nameless_file() as file:
        _BatchPickler(file, pickle.HIGHEST_PROTOCOL).dump(message)
        file.seek(0)
        send_handle(connection, file.fileno(), os.getppid())


def receive(connection: Connection) -> IO[bytes]:
    """Return the file that holds the next message's pickle."""
    return open(recv_handle(connection), "rb")


def _nameless_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("backlit-batch"), "w+b")
    return tempfile.TemporaryFile()
