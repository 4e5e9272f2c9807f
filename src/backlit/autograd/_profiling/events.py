"""What a profile is made of. Times are in microseconds, and memory in bytes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ..._types import Origin


@dataclass(repr=False, eq=False)
class Costs:
    """What one call cost, or several. `self_` figures leave out the calls made inside."""

    key: str
    count: int = 0
    cpu_time_total: float = 0.0
    self_cpu_time_total: float = 0.0
    device_time_total: float = 0.0
    self_device_time_total: float = 0.0
    cpu_memory_usage: int = 0
    self_cpu_memory_usage: int = 0
    device_memory_usage: int = 0
    self_device_memory_usage: int = 0
    flops: int = 0
    input_shapes: list[list[int]] | str = ""
    stack: list[str] = field(default_factory=list)
    overload_name: str = ""
    cpu_parent: FunctionEvent | None = None

    @property
    def cpu_time(self) -> float:
        """The mean time of a call."""
        return self.cpu_time_total / max(self.count, 1)

    @property
    def device_time(self) -> float:
        """The mean time that a call kept a GPU busy."""
        return self.device_time_total / max(self.count, 1)

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} key={self.key} count={self.count} "
            f"cpu_time_total={self.cpu_time_total:.3f}us>"
        )


NESTED = ("cpu_time_total", "device_time_total", "cpu_memory_usage", "device_memory_usage")


class FunctionEventAvg(Costs):
    """The sum of several events."""

    def add(self, other: Costs) -> FunctionEventAvg:
        """Count in another event or sum."""
        for name in ("count", "flops", *NESTED, *(f"self_{name}" for name in NESTED)):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        return self


class Interval(NamedTuple):
    """A stretch of time since the profile began."""

    start: float
    end: float

    def elapsed_us(self) -> float:
        """Return its length."""
        return self.end - self.start


@dataclass(repr=False, eq=False)
class FunctionEvent(Costs):
    """One operator, backward node or `record_function` block.

    In the backward pass, `origin` is that of the forward operator being differentiated.
    """

    kind: str = "operator"
    origin: Origin | None = None
    is_backward: bool = False
    time_range: Interval = field(default=Interval(0.0, 0.0))
    cpu_children: list[FunctionEvent] = field(default_factory=list)
    module_hierarchy: str | None = None
    note: str | None = None
    live_bytes: int | None = None

    @property
    def name(self) -> str:
        """The same as `key`."""
        return self.key

    @property
    def is_user_annotation(self) -> bool:
        """Whether it is a `record_function` block."""
        return self.kind == "annotation"

    @property
    def place(self) -> tuple[str | None, int | None]:
        """The user's file and line."""
        return (self.origin.file, self.origin.line) if self.origin else (None, None)


@dataclass
class LineCosts:
    """What the operators of one source line cost, and their derivatives."""

    file: str | None
    line: int | None
    count: int = 0
    forward_time: float = 0.0
    backward_time: float = 0.0
    forward_memory: int = 0
    backward_memory: int = 0

    @property
    def total_time(self) -> float:
        """Forward and backward together."""
        return self.forward_time + self.backward_time


def by_line(events: Iterable[FunctionEvent]) -> list[LineCosts]:
    """Sum events by the user's line, dearest first."""
    lines: dict[tuple[str | None, int | None], LineCosts] = {}
    for event in events:
        if event.is_user_annotation:
            continue
        place = event.place
        costs = lines.setdefault(place, LineCosts(*place))
        time = event.self_cpu_time_total
        memory = max(0, event.self_cpu_memory_usage + event.self_device_memory_usage)
        if event.is_backward:
            costs.backward_time += time
            costs.backward_memory += memory
        else:
            costs.count += 1
            costs.forward_time += time
            costs.forward_memory += memory
    return sorted(lines.values(), key=lambda costs: -costs.total_time)
