"""Hands findings to the watches that are active."""

from __future__ import annotations

from collections.abc import Callable

from .finding import Finding

# How sure a finding is to be what the user is looking for. Reports are sorted by it.
STOPPED_THE_PROGRAM, HARM_SEEN, SUSPICION = range(3)

listeners: list[Callable[[Finding, int], None]] = []


def report(finding: Finding, likelihood: int = HARM_SEEN) -> None:
    """Give a finding to each active watch. With none, nothing happens."""
    for listener in listeners:
        listener(finding, likelihood)
