"""The text of the user's files as it was run, for quoting after a file is edited or deleted."""

import io
import os
import stat
import warnings
from contextlib import suppress
from functools import cached_property
from types import CodeType


class _Snapshot:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.stamp: tuple[int, int] | None = None  # The file's time and size when last seen.

    @cached_property
    def text(self) -> str:
        from importlib.util import decode_source

        with suppress(SyntaxError, ValueError, LookupError):
            return decode_source(self.data)
        return ""

    @cached_property
    def lines(self) -> list[str]:
        return io.StringIO(self.text).readlines()  # `splitlines` would also split at a form feed.

    @cached_property
    def codes(self) -> list[CodeType]:
        found = []
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            found.append(compile(self.data, "", "exec", dont_inherit=True))
        for code in found:
            found += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        return found


_snapshots: dict[str, _Snapshot] = {}


def keep_source(file: str, data: bytes) -> None:
    """Keep the bytes that a program was compiled from."""
    _snapshots[file] = _Snapshot(data)


def keep_source_of(code: CodeType) -> None:
    """Keep the file of some code that is running, unless the code came from the text now kept."""
    file = code.co_filename
    kept = _snapshots.get(file)
    with suppress(OSError, ValueError):
        status = os.stat(file)
        stamp = status.st_mtime_ns, status.st_size
        if not stat.S_ISREG(status.st_mode) or (kept and kept.stamp == stamp):
            return
        with open(file, "rb") as stream:
            data = stream.read()
        if kept and kept.data != data and code in kept.codes:  # Edited, but not reloaded.
            return
        keep_source(file, data)
        _snapshots[file].stamp = stamp


def source_lines(file: str | None) -> list[str]:
    """Return the lines of a file or a notebook cell; none if there is no text."""
    import linecache

    kept = _snapshots.get(file or "")
    return kept.lines if kept else linecache.getlines(file or "")


def source_text(file: str | None) -> str:
    """Return those lines as one string."""
    kept = _snapshots.get(file or "")
    return kept.text if kept else "".join(source_lines(file))


def line_text(file: str | None, line: int | None) -> str | None:
    """Return one line of a file or a notebook cell, without its indentation."""
    return ("".join(source_lines(file)[line - 1 : line]).strip() if line else "") or None
