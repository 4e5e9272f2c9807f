"""A watch's list of findings: each once, the likeliest first, and none that was silenced."""

from __future__ import annotations

import json
import os
import re
import sys
import time
from collections.abc import Iterable
from typing import Any

from ..finding import Finding
from ..source import line_text

# docs/findings.md describes each.
CODES = frozenset(
    """attribute-typo carried-graph cleared-before-step dead-units detached discrete-op diverged
    flat-op freed-graph frozen grad-mode-off gradcheck-setup graph-kept identical-units
    in-place-leaf in-place-saved in-place-view inference-tensor nan-backward nan-forward
    no-create-graph no-derivative no-step non-leaf non-leaf-parameter not-in-optimizer not-tracked
    python-number rebound rewrapped saturated silent-broadcast stale-gradient through-numpy
    unregistered unused-input wrong-backward zero-init device-fault mixed-devices""".split()  # noqa: SIM905
)

_SILENCER = re.compile(r"#\s*backlit:\s*ignore(?:\[([^\]]*)\])?")
_PLACE = re.compile(r"(.+):(\d+)")
_SECONDS_TO_WAIT = 5  # Long enough for a likelier cause to turn up, and short beside a long run.


class Findings(list[Finding]):
    """The findings of one watch, the likeliest cause first."""

    def __init__(self, ignore: Iterable[str] = ()) -> None:
        self._ignored = list(ignore)
        for item in self._ignored:
            if not isinstance(item, str) or not (item in CODES or _PLACE.fullmatch(item)):
                raise ValueError(
                    f"cannot ignore {item!r}: give a line, as in 'train.py:12', or one of the "
                    f"codes {', '.join(sorted(CODES))}"
                )
        self._likelihoods: dict[tuple[Any, ...], int] = {}
        self._printed: set[Finding] = set()
        self._due: float | None = None

    def _is_silenced(self, finding: Finding) -> bool:
        comment = _SILENCER.search(line_text(finding.file, finding.line) or "")
        if comment and (comment[1] is None or finding.code in re.split(r"[,\s]+", comment[1])):
            return True
        place = f"{os.sep}{finding.file}:{finding.line}"
        return any(
            item == finding.code or place.endswith(os.sep + os.path.normpath(item))
            for item in self._ignored
        )

    def add(self, finding: Finding, likelihood: int) -> None:
        """Take a finding, unless its code has been given for that line already."""
        key = finding.code, finding.file, finding.line
        if key in self._likelihoods:
            self._likelihoods[key] = min(self._likelihoods[key], likelihood)
        else:
            self._likelihoods[key] = likelihood
            if not self._is_silenced(finding):
                self.append(finding)
                self._due = self._due or time.monotonic() + _SECONDS_TO_WAIT
        self.sort(key=lambda each: self._likelihoods[each.code, each.file, each.line])

    def on_pass_ended(self, *details: Any) -> None:
        if self._due and time.monotonic() > self._due:
            self.print_new()

    def print_new(self) -> None:
        """Print to stderr those that have not been yet."""
        for finding in self:
            if finding not in self._printed:
                print(f"{finding}\n", file=sys.stderr)
        self._printed.update(self)
        self._due = None

    def write(self, path: str) -> None:
        """Write the findings to a file, as a JSON list."""
        with open(path, "w", encoding="utf-8") as file:
            json.dump([finding.to_json() for finding in self], file, indent=2)
            file.write("\n")

    def __str__(self) -> str:
        return "\n\n".join(map(str, self)) or "no findings"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))
