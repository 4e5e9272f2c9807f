"""Starts a function in several processes, and ends them all if one fails."""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

_SECONDS_TO_TERMINATE = 5


class ProcessException(Exception):
    """One of the processes failed; `error_index` says which."""

    def __init__(self, msg: str, error_index: int, error_pid: int) -> None:
        super().__init__(msg, error_index, error_pid)
        self.msg, self.error_index, self.error_pid = msg, error_index, error_pid

    def __str__(self) -> str:
        return self.msg


class ProcessRaisedException(ProcessException):
    """A process raised; the message holds its traceback."""


class ProcessExitedException(ProcessException):
    """A process was killed by `signal_name`, or exited with a failing `exit_code`."""

    exit_code: int
    signal_name: str | None


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _run(function: Callable[..., Any], index: int, args: Sequence[Any], errors: Connection) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        function(index, *args)
    except Exception:
        errors.send(traceback.format_exc())
        sys.exit(1)


class ProcessContext:
    """The processes that `spawn` started."""

    def __init__(self, processes: list[Any], errors: list[Connection]) -> None:
        self.processes, self._errors = processes, dict(zip(errors, range(len(errors)), strict=True))

    def pids(self) -> list[int]:
        """Return their process numbers."""
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        """Wait until all have ended, and say whether they have. If one fails, stop all and raise.

        The others first get `grace_period` seconds to end by themselves.
        """
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            # A process's own children hold its pipes open, so its end is polled for.
            codes = [process.exitcode for process in self.processes]
            if failure := self._first_failure(codes):
                self._stop(grace_period or 0)
                raise failure
            if None not in codes or time.monotonic() >= deadline:
                return None not in codes
            time.sleep(0.02)

    def _first_failure(self, codes: list[int | None]) -> ProcessException | None:
        for pipe in [pipe for pipe in self._errors if pipe.poll()]:
            index = self._errors.pop(pipe)
            try:
                text = pipe.recv()
            except EOFError:
                continue
            message = f"\n\n-- Process {index} terminated with the following error:\n{text}"
            return ProcessRaisedException(message, index, self.processes[index].pid)
        for index, code in enumerate(codes):
            if code:
                name = next((s.name for s in signal.Signals if s == -code), None)
                how = f"signal {name}" if name else f"exit code {code}"
                message = f"process {index} terminated with {how}"
                exited = ProcessExitedException(message, index, self.processes[index].pid)
                exited.exit_code, exited.signal_name = code, name
                return exited
        return None

    def _stop(self, grace_period: float) -> None:
        for seconds, then in (grace_period, "terminate"), (_SECONDS_TO_TERMINATE, "kill"):
            deadline = time.monotonic() + seconds
            for process in self.processes:
                process.join(max(0, deadline - time.monotonic()))
            for process in self.processes:
                getattr(process, then)()
        for process in self.processes:
            process.join()


def start_processes(
    fn: Callable[..., Any],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Run `fn(index, *args)` in `nprocs` processes. Without `join`, return them while they run."""
    maker: Any = multiprocessing.get_context(start_method)
    context = ProcessContext([], [])
    try:
        for index in range(nprocs):
            reader, writer = maker.Pipe(duplex=False)
            with writer:
                process = maker.Process(target=_run, args=(fn, index, args, writer), daemon=daemon)
                process.start()
            context.processes.append(process)
            context._errors[reader] = index
        if not join:
            return context
        context.join()
    except BaseException:
        context._stop(0)
        raise
    return None


spawn = start_processes
