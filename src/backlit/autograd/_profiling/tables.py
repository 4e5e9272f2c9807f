"""Lists of events and of source lines, and their printed tables."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..._operators.user_source import line_text
from .events import FunctionEventAvg, LineCosts, by_line
from .recording import Settings

_TIME_UNITS = {"s": 1e6, "ms": 1e3, "us": 1.0}
# A heading, its alignment, and the text of a row's cell.
Column = tuple[str, str, Callable[[Any], str]]


def _time(microseconds: float, unit: str | None = None) -> str:
    unit = unit or next((name for name, size in _TIME_UNITS.items() if microseconds >= size), "us")
    return f"{microseconds / _TIME_UNITS[unit]:.3f}{unit}"


def _bytes(count: int) -> str:
    for unit, size in ("GB", 2**30), ("MB", 2**20), ("KB", 2**10):
        if abs(count) >= size:
            return f"{count / size:.2f} {unit}"
    return f"{count} B"


def _share(part: float, whole: float) -> str:
    return f"{part / whole if whole else 0:.2%}"


def _cut(text: str, width: int | None) -> str:
    return text if width is None or len(text) <= width else text[: max(width - 3, 0)] + "..."


def _grid(columns: Sequence[Column], rows: Sequence[Any], row_limit: int) -> str:
    shown = rows if row_limit < 0 else rows[:row_limit]
    texts = [[heading, *map(cell, shown)] for heading, _, cell in columns]
    widths = [max(map(len, column)) for column in texts]
    formats = [f"{side}{width}" for (_, side, _), width in zip(columns, widths, strict=True)]
    heading, *lines = (
        "  ".join(map(format, row, formats)).rstrip() for row in zip(*texts, strict=True)
    )
    rule = "  ".join("-" * width for width in widths)
    return "\n".join([rule, heading, rule, *lines, rule, ""])


class LineList(list[LineCosts]):
    """Costs by source line, dearest first."""

    def __init__(self, lines: Iterable[LineCosts], settings: Settings) -> None:
        super().__init__(lines)
        self._settings = settings

    def table(self, row_limit: int = 100, max_src_column_width: int | None = 75) -> str:
        """Return the lines as a table; all of them if `row_limit` is -1."""
        total = sum(line.total_time for line in self)

        def place(row: LineCosts) -> str:
            return f"{os.path.basename(row.file)}:{row.line}" if row.file else "(library code)"

        def source(row: LineCosts) -> str:
            return _cut(line_text(row.file, row.line) or "", max_src_column_width)

        columns: list[Column] = [
            ("Line", "<", place),
            ("Share", ">", lambda row: _share(row.total_time, total)),
            ("Forward", ">", lambda row: _time(row.forward_time)),
            ("Backward", ">", lambda row: _time(row.backward_time)),
        ]
        if self._settings.profile_memory:
            columns.append(("Forward Mem", ">", lambda row: _bytes(row.forward_memory)))
            columns.append(("Backward Mem", ">", lambda row: _bytes(row.backward_memory)))
        columns += [("Operators", ">", lambda row: str(row.count)), ("Source", "<", source)]
        return _grid(columns, self, row_limit)

    def __str__(self) -> str:
        return self.table()


class EventList(list[Any]):
    """Events in the order that they began, or sums of them."""

    def __init__(self, events: Iterable[Any] = (), settings: Settings | None = None) -> None:
        super().__init__(events)
        self._settings = settings or Settings()

    @property
    def self_cpu_time_total(self) -> float:
        """The time spent in all the events, each moment counted once."""
        return sum(event.self_cpu_time_total for event in self)

    def key_averages(
        self,
        group_by_input_shapes: bool = False,
        group_by_stack_n: int = 0,
        group_by_overload_name: bool = False,
    ) -> EventList:
        """Sum the events by name, and by their shapes, innermost calls or overload if asked."""
        sums: dict[Any, FunctionEventAvg] = {}
        for event in self:
            shapes = event.input_shapes if group_by_input_shapes else ""
            stack = event.stack[:group_by_stack_n]
            overload = event.overload_name if group_by_overload_name else ""
            name = "ProfilerStep*" if event.key.startswith("ProfilerStep#") else event.key
            key = name, overload, str(shapes), *stack
            if key not in sums:
                sums[key] = FunctionEventAvg(
                    name, input_shapes=shapes, stack=stack, overload_name=overload
                )
            sums[key].add(event)
        return EventList(sums.values(), self._settings)

    def total_average(self) -> FunctionEventAvg:
        """Sum all the events."""
        total = FunctionEventAvg("Total")
        for event in self:
            total.add(event)
        return total

    def line_averages(self) -> LineList:
        """Sum the events by the user's source line."""
        return LineList(by_line(self), self._settings)

    def _cost_columns(self, device: str, total: float, unit: str | None) -> list[Column]:
        label = "CPU" if device == "cpu" else "CUDA"
        own, whole = f"self_{device}_time_total", f"{device}_time_total"
        columns: list[Column] = [
            (f"Self {label} %", ">", lambda e: _share(getattr(e, own), total)),
            (f"Self {label}", ">", lambda e: _time(getattr(e, own), unit)),
            (f"{label} total %", ">", lambda e: _share(getattr(e, whole), total)),
            (f"{label} total", ">", lambda e: _time(getattr(e, whole), unit)),
            (f"{label} time avg", ">", lambda e: _time(getattr(e, f"{device}_time"), unit)),
        ]
        if self._settings.profile_memory:
            memory = f"{device}_memory_usage"
            columns += [
                (f"{label} Mem", ">", lambda e: _bytes(getattr(e, memory))),
                (f"Self {label} Mem", ">", lambda e: _bytes(getattr(e, f"self_{memory}"))),
            ]
        return columns

    def table(
        self,
        sort_by: str | None = None,
        row_limit: int = 100,
        max_src_column_width: int | None = 75,
        max_name_column_width: int | None = 55,
        max_shapes_column_width: int | None = 80,
        header: str | None = None,
        top_level_events_only: bool = False,
        time_unit: str | None = None,
    ) -> str:
        """Return a table, sorted downwards by an attribute such as "self_cpu_time_total"."""
        if time_unit is not None and time_unit not in _TIME_UNITS:
            raise ValueError(f'time_unit must be "s", "ms" or "us", but got {time_unit!r}')
        if not self:
            return ""
        rows = [event for event in self if not (top_level_events_only and event.cpu_parent)]
        if sort_by is not None:
            attribute = sort_by.replace("cuda", "device")
            rows.sort(key=lambda event: getattr(event, attribute), reverse=True)

        total = self.total_average()
        footer = f"Self CPU time total: {_time(total.self_cpu_time_total, time_unit)}\n"
        columns: list[Column] = [("Name", "<", lambda e: _cut(e.key, max_name_column_width))]
        if any(event.overload_name for event in self):
            columns.append(("Overload Name", "<", lambda e: e.overload_name))
        columns += self._cost_columns("cpu", total.self_cpu_time_total, time_unit)
        if total.self_device_time_total:
            columns += self._cost_columns("device", total.self_device_time_total, time_unit)
            footer += f"Self CUDA time total: {_time(total.self_device_time_total, time_unit)}\n"
        columns.append(("# of Calls", ">", lambda e: str(e.count)))
        if total.flops:
            columns.append(("Total FLOPs", ">", lambda e: f"{e.flops:,}" if e.flops else "--"))
        if any(event.input_shapes for event in self):
            width = max_shapes_column_width
            columns.append(("Input Shapes", "<", lambda e: _cut(str(e.input_shapes), width)))
        if any(event.stack for event in self):
            limit = max_src_column_width
            columns.append(("Source Location", "<", lambda e: _cut(" < ".join(e.stack), limit)))
        return (f"{header}\n" if header else "") + _grid(columns, rows, row_limit) + footer

    def __str__(self) -> str:
        return self.table()
