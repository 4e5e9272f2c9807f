"""Places a diagram's boxes in rows, with values flowing from the top down."""

from __future__ import annotations

from collections import Counter

from .boxes import Arrow, Diagram

_COLUMN, _ROW = 284, 108
# Untangling takes more than linear time in the boxes and the rows that arrows cross, together.
_MOST_UNTANGLED = 2000

Point = tuple[float, float]
Layout = tuple[dict[int, Point], dict[Arrow, list[Point]]]


def layout(diagram: Diagram) -> Layout:
    """Return the centre of each box, and the points that each forward arrow passes through."""
    count = len(diagram.boxes)
    forward = {arrow[:2]: arrow for arrow in diagram.arrows if arrow.start < arrow.end}
    rows = _rows(count, sorted(forward))
    if count + sum(rows[end] - rows[start] - 1 for start, end in forward) <= _MOST_UNTANGLED:
        return _untangled(count, forward)
    centres: dict[int, Point] = {}
    filled = Counter[int]()
    for box, row in enumerate(rows):
        centres[box] = filled[row] * _COLUMN, row * _ROW
        filled[row] += 1
    return centres, {arrow: [] for arrow in forward.values()}


def _rows(count: int, links: list[tuple[int, int]]) -> list[int]:
    """Put each box in the row above the highest of those that it feeds."""
    heights = [0] * count
    for start, end in reversed(links):
        heights[start] = max(heights[start], heights[end] + 1)
    top = max(heights)
    return [top - height for height in heights]


def _untangled(count: int, forward: dict[tuple[int, int], Arrow]) -> Layout:
    from fast_sugiyama import from_edges

    centres: dict[int, Point] = {}
    routes: dict[Arrow, list[Point]] = {}
    left = 0.0
    parts = from_edges(list(forward), vertex_spacing=_COLUMN, dummy_size=0.1) if forward else []
    linked = {end for ends in forward for end in ends}
    for positions, width, height, links in parts:
        # A long arrow comes back as a chain of stand-ins, numbered after the real boxes.
        at = {key: (left + x, (height - y) / _COLUMN * _ROW) for key, (x, y) in positions}
        following = {start: end for start, end in links or () if start not in linked}
        for start, end in links or ():
            if start in linked:
                bends = []
                while end not in linked:
                    bends.append(at[end])
                    end = following[end]
                routes[forward[start, end]] = bends
        centres |= {key: at[key] for key in at if key in linked}
        left += width + _COLUMN
    for i, lone in enumerate(sorted(set(range(count)) - linked)):
        centres[lone] = left + i * _COLUMN, 0
    return centres, routes
