"""What runs inside a loader's worker process."""

import enum
import multiprocessing
import os
import pickle
import queue
import random
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any

import backlit
from backlit.utils.data._utils import transport
from backlit.utils.data._utils.fetch import Fetcher

_PARENT_CHECK_SECONDS = 1


class Signal(enum.Enum):
    """The messages that are neither requests nor batches."""

    NEW_EPOCH = enum.auto()
    EXHAUSTED = enum.auto()


@dataclass(frozen=True)
class WorkerInfo:
    """Which worker this is, and its own copy of the dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """Describe the worker process that calls it. In the main process it returns None."""
    return _info


class _Verbatim(str):
    """Keeps a traceback readable inside a KeyError, which shows its argument's repr."""

    __repr__ = str.__str__


class Failure:
    """An exception in a form that can always be pickled."""

    def __init__(self, error: BaseException, worker: int) -> None:
        self.kind: type[BaseException] = type(error)
        trace = "".join(traceback.format_exception(error))
        self.message = (
            f"Caught {self.kind.__name__} in DataLoader worker process {worker}.\nOriginal {trace}"
        )
        try:
            pickle.dumps(self.kind)
        except (pickle.PicklingError, AttributeError):
            self.kind = RuntimeError

    def exception(self) -> BaseException:
        try:
            return self.kind(_Verbatim(self.message))
        except Exception:  # its constructor wants other arguments
            return RuntimeError(self.message)


def serve(
    connection: Connection,
    fetcher: Fetcher,
    index: int,
    count: int,
    base_seed: int,
    setup: Callable[[int], None] | None,
) -> None:
    """Answer each request with a batch, a `Failure` or `Signal.EXHAUSTED`, until an empty one."""
    global _info
    _info = WorkerInfo(index, count, base_seed + index, fetcher.dataset)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    stopping = threading.Event()
    threading.Thread(target=_listen, args=(connection, requests, stopping), daemon=True).start()
    backlit.set_num_threads(1)
    _seed(base_seed, index)
    fetch = None
    while (message := requests.get()) and not stopping.is_set():
        try:
            request = pickle.loads(message)
            if request is Signal.NEW_EPOCH:
                fetch = None
                continue
            if setup is not None:
                setup(index)
                setup = None
            fetch = fetch or fetcher.start_epoch()
            transport.send(connection, fetch(request))
        except StopIteration:
            transport.send(connection, Signal.EXHAUSTED)
        except Exception as error:
            transport.send(connection, Failure(error, index))


def _listen(
    connection: Connection, requests: "queue.SimpleQueue[bytes]", stopping: threading.Event
) -> None:
    """Take in requests, and end the process, however busy it is, once its parent is gone."""
    parent, parent_id = multiprocessing.parent_process(), os.getppid()
    assert parent is not None
    # The sentinel alone is not enough: the parent's other children may hold its end open.
    while os.getppid() == parent_id:
        ready = wait([connection, parent.sentinel], _PARENT_CHECK_SECONDS)
        if parent.sentinel in ready:
            break
        if ready:
            try:
                message = connection.recv_bytes()
            except (EOFError, OSError):
                break
            if not message:
                stopping.set()
            requests.put(message)
    os._exit(0)


def _seed(base_seed: int, index: int) -> None:
    random.seed(base_seed + index)
    backlit.manual_seed(base_seed + index)
    if numpy := sys.modules.get("numpy"):
        entropy = [index, base_seed & 0xFFFFFFFF, base_seed >> 32, 0]
        numpy.random.seed(numpy.random.SeedSequence(entropy).generate_state(4))
