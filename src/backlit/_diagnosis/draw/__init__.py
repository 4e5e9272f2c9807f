"""`backlit.draw`: a picture of a graph, as text, SVG, DOT or an interactive page."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from ... import _core
from ..._core import Tensor
from .. import cuts, graphs, reporting
from ..finding import Finding
from ..labels import Labels
from ..replay import Graph, aside
from . import listing, page, svg
from .boxes import Diagram, diagram_of


class Picture:
    """What `draw` returns. It prints as text, shows in a notebook, and has `save`."""

    def __init__(self, diagram: Diagram) -> None:
        self._diagram = diagram
        self.boxes, self.arrows = diagram.boxes, diagram.arrows

    def __repr__(self) -> str:
        return listing.text(self._diagram)

    def svg(self) -> str:
        """Return the picture as an SVG document."""
        return svg.document(self._diagram)

    def dot(self) -> str:
        """Return the graph in Graphviz's language."""
        return listing.dot(self._diagram)

    def html(self) -> str:
        """Return a page that needs no network, pans, zooms, and shows source on a click."""
        return page.document(self._diagram)

    _repr_svg_ = svg

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file, in the format that its suffix names: .svg, .dot, .html or .txt."""
        formats = {".svg": self.svg, ".dot": self.dot, ".html": self.html, ".txt": self.__repr__}
        suffix = Path(path).suffix.lower()
        if suffix not in formats:
            raise ValueError(
                f"a picture saves as {', '.join(formats)}, but got {os.fspath(path)!r}"
            )
        Path(path).write_text(formats[suffix]() + "\n", "utf-8", "backslashreplace")


def draw(
    output: Tensor,
    *,
    max_boxes: int = 40,
    gradients: bool = True,
    findings: Iterable[Finding] | None = None,
) -> Picture:
    """Draw the graph behind `output`, with names, shapes, source lines and gradient sizes.

    Modules, and then repeats, are folded until there are at most `max_boxes` boxes. The sizes cost
    one backward pass, which changes nothing; `gradients=False` shows only the leaves' `.grad`s.
    The lines of `findings` are marked; by default they are those of the active watch.
    """
    if not isinstance(output, Tensor):
        raise TypeError(f"draw() takes a tensor, not {type(output).__name__}")
    if max_boxes < 1:
        raise ValueError(f"max_boxes must be at least 1, but got {max_boxes}")
    if graphs.node_of(output) is None:
        headline = "there is no graph to draw: this tensor does not require grad"
        lost = cuts.why_untracked(output)
        raise RuntimeError(lost.below(headline) if lost else headline)
    marked = reporting.active_findings() if findings is None else list(findings)
    with aside():
        graph = Graph(_core.gradient_edge(output))
        return Picture(diagram_of(graph, Labels(graph), max_boxes, gradients, marked))
