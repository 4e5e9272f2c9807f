"""A diagram as plain text, and as DOT."""

from __future__ import annotations

from ..document import Table
from .boxes import Box, Diagram
from .svg import COLOURS, MARKED, printable


def text(diagram: Diagram) -> str:
    """Return a numbered row for each box, with the numbers of the boxes that feed it."""
    inputs: list[list[str]] = [[] for _ in diagram.boxes]
    for start, end, move in diagram.arrows:
        note = move or "looped" * (start > end)
        inputs[end].append(f"{start + 1} ({note})" if note else str(start + 1))
    rows = [
        (
            *(str(i + 1), box.title, box.operation, ", ".join(inputs[i]), box.shape, box.gradient),
            *(box.place, box.code, f"<- {', '.join(box.marks)}" * bool(box.marks)),
        )
        for i, box in enumerate(diagram.boxes)
    ]
    table = Table(rows, ("#", "name", "node", "from", "shape", "grad norm", "where"))
    findings = [*(f for box in diagram.boxes for f in box.findings), *diagram.elsewhere]
    return "\n".join([diagram.title, str(table), *map(str, dict.fromkeys(findings))])


def _quoted(*lines: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line).translate(escapes) for line in lines if line) + '"'


def _attributes(box: Box) -> str:
    gradient = box.gradient and f"grad norm {box.gradient}"
    label = _quoted(box.title, f"{box.operation}  {box.shape}", gradient, box.place, *box.marks)
    fill, border = COLOURS[box.kind]
    style = "rounded,filled" + ",dashed" * (box.kind == "cut")
    colours = f'fillcolor="{fill}", color="{MARKED if box.marks else border}"'
    return f'label={label}, tooltip={_quoted(box.code)}, style="{style}", {colours}'


def dot(diagram: Diagram) -> str:
    """Return a graph for Graphviz."""
    lines = [f"label={_quoted(diagram.title)}", 'node [shape=box, fontname="monospace"]']
    lines += [f"n{i} [{_attributes(box)}]" for i, box in enumerate(diagram.boxes)]
    for start, end, move in diagram.arrows:
        extras = [f"label={_quoted(move)}"] * bool(move) + ["constraint=false"] * (start > end)
        extras += ["style=dashed"] * (start > end or diagram.boxes[start].kind == "cut")
        lines.append(f"n{start} -> n{end}" + f" [{', '.join(extras)}]" * bool(extras))
    return "digraph backlit {\n" + "".join(f"  {line};\n" for line in lines) + "}"
