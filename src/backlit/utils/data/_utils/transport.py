"""Passing a batch between processes, as the descriptor of a nameless file that holds its pickle.

The pipe then carries one byte, so a worker never waits for its parent to read, a half-written
batch is never seen, and nothing is left behind if either side is killed.
"""

import os
import pickle
import socket
import tempfile
from multiprocessing.connection import Connection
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
        # Not multiprocessing's send_handle: it may wait for a reply, which the worker's listening
        # thread would take.
        with _as_socket(connection) as pipe:
            socket.send_fds(pipe, [b"."], [file.fileno()])


def receive(connection: Connection) -> IO[bytes]:
    """Return the file that holds the next message's pickle."""
    with _as_socket(connection) as pipe:
        byte, descriptors, _, _ = socket.recv_fds(pipe, 1, 1)
    if not byte:
        raise EOFError
    if not descriptors:
        raise RuntimeError(
            "a batch was lost, probably because this process has too many open files"
        )
    return open(descriptors[0], "rb")


def _as_socket(connection: Connection) -> socket.socket:
    return socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM)


def _nameless_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("backlit-batch"), "w+b")
    return tempfile.TemporaryFile()
