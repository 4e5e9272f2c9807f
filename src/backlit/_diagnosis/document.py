"""An answer made of paragraphs and tables, which prints in a terminal and in a notebook."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

_WIDTH = 100
_CELL = "padding:1px 1.5em 1px 0;text-align:left;white-space:pre"


def sentence(text: str, label: str = "") -> str:
    """Return an indented paragraph, wrapped but never inside a piece of code."""
    pieces = text.split("`")
    pieces[1::2] = [piece.replace(" ", "\0") for piece in pieces[1::2]]
    lines = textwrap.wrap(
        f"{label}: " * bool(label) + "`".join(pieces),
        _WIDTH,
        initial_indent="  ",
        subsequent_indent="  " + " " * (len(label) + 2) * bool(label),
        break_long_words=False,
        break_on_hyphens=False,
    )
    return "\n".join(lines).replace("\0", " ")


class Table(NamedTuple):
    """Rows of text in aligned columns. A column with nothing in it is left out."""

    rows: Sequence[Sequence[str]]
    heading: Sequence[str] = ()

    def _cells(self) -> list[list[str]]:
        width = max(map(len, [self.heading, *self.rows]))
        rows = [[*row, *[""] * (width - len(row))] for row in (self.heading, *self.rows) if row]
        body = rows[bool(self.heading) :]
        used = [i for i in range(width) if any(row[i] for row in body)]
        return [[row[i] for i in used] for row in rows]

    def __str__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return "\n".join(("  " + "   ".join(map(str.ljust, row, widths))).rstrip() for row in cells)

    def html(self) -> str:
        """Return the table as HTML."""
        lines = []
        for position, row in enumerate(self._cells()):
            tag = "th" if self.heading and not position else "td"
            cells = (f'<{tag} style="{_CELL}">{html.escape(cell)}</{tag}>' for cell in row)
            lines.append(f"<tr>{''.join(cells)}</tr>")
        style = "font-family:monospace;font-size:inherit;margin:0.3em 0 0.3em 1.2em"
        return f'<table style="{style}">{"".join(lines)}</table>'


Block = str | Table


class Explanation:
    """What `explain` returns. Print it; the facts in it are also attributes, listed in `facts`."""

    def __init__(self, blocks: Iterable[Block | None], **facts: Any) -> None:
        self._blocks = [block for block in blocks if block and getattr(block, "rows", True)]
        self.facts = facts

    def __getattr__(self, name: str) -> Any:
        facts = vars(self).get("facts", {})
        if name not in facts:
            raise AttributeError(f"this explanation has no {name!r}; it has {', '.join(facts)}")
        return facts[name]

    def __dir__(self) -> list[str]:
        return ["facts", *self.facts]

    def __repr__(self) -> str:
        return "\n".join(map(str, self._blocks))

    def _repr_html_(self) -> str:
        style = "margin:0;white-space:pre-wrap;background:none"
        parts = [
            block.html()
            if isinstance(block, Table)
            else f'<pre style="{style}">{html.escape(block)}</pre>'
            for block in self._blocks
        ]
        # The classes keep a notebook from reading `$` in the user's code as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
