"""A profile as a file: Chrome's trace format, or the folded stacks of a flame graph."""

from __future__ import annotations

import gzip
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from .events import FunctionEvent

Path = str | os.PathLike[str]


def _trace_events(events: Iterable[FunctionEvent]) -> Iterator[dict[str, Any]]:
    track = {"pid": os.getpid(), "tid": 0}
    for event in events:
        file, line = event.place
        details = {
            "Source": file and f"{file}:{line}",
            "Pass": "backward" if event.is_backward else "forward",
            "Input Dims": event.input_shapes,
            "Module Hierarchy": event.module_hierarchy,
            "Call stack": ";".join(event.stack),
            "Bytes": event.cpu_memory_usage + event.device_memory_usage,
            "FLOPs": event.flops,
            "Note": event.note,
        }
        yield {
            "ph": "X",
            "cat": "user_annotation" if event.is_user_annotation else "cpu_op",
            "name": event.name,
            "ts": event.time_range.start,
            "dur": event.cpu_time_total,
            "args": {name: value for name, value in details.items() if value},
            **track,
        }
        if event.live_bytes is not None:
            level = {"ts": event.time_range.end, "args": {"bytes": event.live_bytes}}
            yield {"ph": "C", "name": "tensor memory", **level, **track}


def write_chrome_trace(
    events: Iterable[FunctionEvent], path: Path, metadata: dict[str, Any]
) -> None:
    """Write JSON that Perfetto opens, compressed if the path ends in `.gz`."""
    opener: Any = gzip.open if os.fspath(path).endswith(".gz") else open
    trace = {"schemaVersion": 1, **metadata, "traceEvents": list(_trace_events(events))}
    with opener(path, "wt", encoding="utf-8") as file:
        json.dump(trace, file)


def write_stacks(events: Iterable[FunctionEvent], path: Path, metric: str) -> None:
    """Write each stack of calls, outermost first, with its whole microseconds."""
    metrics = "self_cpu_time_total", "self_device_time_total", "self_cuda_time_total"
    if metric not in metrics:
        raise ValueError(f"metric should be one of: {', '.join(metrics)}; but got {metric!r}")
    totals: Counter[str] = Counter()
    for event in events:
        calls = (
            "_".join(call.replace(";", " ").split()) for call in (*event.stack[::-1], event.name)
        )
        totals[";".join(calls)] += getattr(event, metric.replace("cuda", "device"))
    with open(path, "w", encoding="utf-8") as file:
        file.writelines(f"{stack} {round(time)}\n" for stack, time in totals.items() if time >= 1)
