"""The main process's side of a loader's workers: starting, feeding, watching and ending them."""

import contextlib
import os
import pickle
import signal
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from backlit.utils.data._utils import transport
from backlit.utils.data._utils.fetch import Fetcher
from backlit.utils.data._utils.worker import Failure, Signal, serve

_GRACE_SECONDS = 1  # for a worker to finish its batch and leave, before it is killed


class _Worker(NamedTuple):
    process: Any
    connection: Connection


class WorkerPool:
    """Yields an epoch's batches from worker processes, which end when it is closed or dropped.

    Each worker is given `prefetch` requests, and another whenever it answers one.
    """

    def __init__(
        self,
        context: Any,
        fetcher: Fetcher,
        count: int,
        base_seed: int,
        setup: Callable[[int], None] | None,
        *,
        prefetch: int,
        timeout: float,
        in_order: bool,
        persistent: bool,
    ) -> None:
        self._prefetch, self._timeout = prefetch, timeout
        self._in_order, self._persistent = in_order, persistent
        self._workers: list[_Worker] = []
        self._awaited: deque[_Worker] = deque()  # one entry for each request, oldest first
        self._requests: Iterator[Any] = iter(())
        self.close = weakref.finalize(self, _stop, self._workers, os.getpid())
        for index in range(count):
            ours, theirs = context.Pipe()
            arguments = (theirs, fetcher, index, count, base_seed, setup)
            process = context.Process(target=serve, args=arguments, daemon=True)
            with theirs:
                process.start()
            self._workers.append(_Worker(process, ours))

    def start_epoch(self, requests: Iterator[Any]) -> None:
        while self._awaited:  # left over from an epoch that was abandoned
            self._receive()[1].close()
        self._requests = requests
        for worker in self._workers:
            self._send(worker, Signal.NEW_EPOCH)
        for worker in self._workers * self._prefetch:
            self._ask(worker)

    def __iter__(self) -> "WorkerPool":
        return self

    def __next__(self) -> Any:
        while self._awaited:
            worker, file = self._receive()
            with file:
                answer = pickle.load(file)
            if answer is Signal.EXHAUSTED:
                continue
            self._ask(worker)
            if isinstance(answer, Failure):
                raise answer.exception()
            return answer
        if not self._persistent:
            self.close()
        raise StopIteration

    def _ask(self, worker: _Worker) -> None:
        for request in self._requests:
            self._send(worker, request)
            self._awaited.append(worker)
            return

    def _send(self, worker: _Worker, request: object) -> None:
        try:
            worker.connection.send_bytes(pickle.dumps(request))
        except OSError:
            raise self._lost(worker) from None

    def _receive(self) -> tuple[_Worker, Any]:
        candidates = [self._awaited[0]] if self._in_order else list(dict.fromkeys(self._awaited))
        sentinels = [worker.process.sentinel for worker in self._workers]
        ready = wait(
            [worker.connection for worker in candidates] + sentinels, self._timeout or None
        )
        for worker in candidates:
            if worker.connection in ready:
                self._awaited.remove(worker)
                try:
                    return worker, transport.receive(worker.connection)
                except (EOFError, ConnectionError):
                    raise self._lost(worker) from None
        for worker in self._workers:
            if worker.process.sentinel in ready:
                raise self._lost(worker)
        raise self._give_up(f"DataLoader timed out after {self._timeout} seconds")

    def _lost(self, worker: _Worker) -> RuntimeError:
        worker.process.join(_GRACE_SECONDS)
        status = worker.process.exitcode
        cause = f"with status {status}"
        if status is not None and status < 0:
            cause = f"on signal {-status} ({signal.strsignal(-status)})"
        if status == -signal.SIGKILL:
            cause += ", which is how the system ends a process when memory runs out"
        return self._give_up(
            f"DataLoader worker (pid {worker.process.pid}) exited unexpectedly {cause}. "
            "With num_workers=0 the fault will show in this process"
        )

    def _give_up(self, reason: str) -> RuntimeError:
        self._awaited.clear()
        self.close()
        return RuntimeError(reason)


def _stop(workers: list[_Worker], owner: int) -> None:
    if os.getpid() != owner:  # a forked child has a copy of the pool, but not its processes
        return
    for worker in workers:
        with contextlib.suppress(OSError):
            os.set_blocking(worker.connection.fileno(), False)
            worker.connection.send_bytes(b"")
    deadline = time.monotonic() + _GRACE_SECONDS
    for worker in workers:
        worker.process.join(max(0, deadline - time.monotonic()))
        worker.process.kill()
        worker.process.join()
        worker.connection.close()
