"""What every transport shares: the kinds of reduction, and the handle of a running operation."""

from __future__ import annotations

import enum
import os
import time
from collections.abc import Callable
from datetime import timedelta


class DistError(RuntimeError):
    """The processes of a job could not work together."""

    __module__ = "backlit.distributed"


class ReduceOp(enum.Enum):
    """How a reduction combines the ranks' values."""

    SUM, AVG, PRODUCT, MIN, MAX, BAND, BOR, BXOR = range(8)


ReduceOp.RedOpType = ReduceOp  # type: ignore[attr-defined]  # In PyTorch, the class of the members.


# MPI moves data only inside its own calls, so an operation whose handle is dropped still needs
# polling, and its buffers. The keys are in the order of starting.
_running: dict[Work, None] = {}
_EAGER_SECONDS, _LONGEST_NAP = 0.05, 0.001


class Work:
    """An operation that has started. Its tensors must be left alone until it is complete."""

    def __init__(
        self,
        poll: Callable[[], bool],
        timeout: timedelta,
        name: str,
        check_peers: Callable[[], None] = lambda: None,
    ) -> None:
        self._poll, self._timeout, self._name, self._check_peers = poll, timeout, name, check_peers
        self._then: list[Callable[[], object]] = []
        self._error: RuntimeError | None = None
        self._source: int | None = None
        _running[self] = None

    def _advance(self) -> None:
        try:
            if not self._poll():
                return
            while self._then:
                self._then.pop(0)()
        except RuntimeError as error:
            self._error = error
        _running.pop(self, None)

    def is_completed(self) -> bool:
        """Let the operation advance, and say whether it has ended."""
        advance_all()
        if self._error:
            raise self._error
        return self not in _running

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Return once the results are in place. The default timeout is the group's."""
        start, limit = time.monotonic(), (timeout or self._timeout).total_seconds()
        while not self.is_completed():
            waited = time.monotonic() - start
            if waited < min(_EAGER_SECONDS, limit):
                os.sched_yield()
                continue
            self._check_peers()
            if waited > limit:
                raise DistError(
                    f"Timed out after {limit:g} s in {self._name}: every rank must make the same "
                    "calls in the same order"
                )
            # A rank that waits for long leaves its core to those that it waits for.
            time.sleep(min(waited / 1000, _LONGEST_NAP))
        return True

    def source_rank(self) -> int | None:
        """Return the sender's rank in the group, for a receive that is complete."""
        return self._source


def advance_all() -> None:
    """Give every running operation a turn."""
    for work in list(_running):
        work._advance()
