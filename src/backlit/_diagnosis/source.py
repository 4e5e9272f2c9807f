"""The user's source text at an origin. Everything here gives None where there is no text."""

from __future__ import annotations

import ast
import linecache
import warnings
from functools import lru_cache
from itertools import islice
from types import FrameType
from typing import Any

from .._types import Origin

NOWHERE = Origin(None, 0, None, None, 0)


def origin_of_frame(frame: FrameType, offset: int | None = None) -> Origin:
    """Return the instruction that a frame is running, or was running at `offset`."""
    return Origin(frame.f_code, frame.f_lasti if offset is None else offset, None, None, 0)


def line_text(file: str | None, line: int | None) -> str | None:
    """Return one line of a file or a notebook cell, without its indentation."""
    return (file and line and linecache.getline(file, line).strip()) or None


@lru_cache(maxsize=32)
def _parse(text: str) -> dict[tuple[Any, Any], list[Any]]:
    """Index a file's syntax by where each piece ends, and give each piece its `parent`."""
    try:
        with warnings.catch_warnings(action="ignore"):  # The compiler has given them already.
            tree: Any = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return {}
    tree.parent, by_end = None, {}
    for node in ast.walk(tree):
        for child in ast.iter_child_nodes(node):
            child.parent = node  # type: ignore[attr-defined]
        if isinstance(node, ast.expr | ast.stmt):
            by_end.setdefault((node.end_lineno, node.end_col_offset), []).append(node)
    return by_end


def syntax(origin: Origin) -> Any:
    """Return the expression or statement that an origin was running, as an `ast` node."""
    if origin.code is None or origin.offset < 0:
        return None
    position = next(islice(origin.code.co_positions(), origin.offset // 2, None), None)
    if position is None or None in position:
        return None
    line, end_line, column, end_column = position
    index = _parse("".join(linecache.getlines(origin.code.co_filename)))
    # A method call that is split over lines starts at the method's name, so take the innermost
    # piece that ends with the instruction and holds its start.
    around = [
        node
        for node in index.get((end_line, end_column), ())
        if (node.lineno, node.col_offset) <= (line, column)
    ]
    return around[-1] if around else None


def statement(node: Any) -> Any:
    """Return the statement that a piece of syntax is part of."""
    while node is not None and not isinstance(node, ast.stmt):
        node = node.parent
    return node


def text_of(node: Any, longest: int = 80) -> str | None:
    """Return a piece of syntax as one line of code, unless that is too long to quote."""
    text = ast.unparse(node) if node is not None else ""
    return text if 0 < len(text) <= longest and "\n" not in text else None


def expression(origin: Origin) -> str | None:
    """Return the code that an origin was running, such as `scores.sigmoid()`."""
    return text_of(syntax(origin))


def operands(node: Any) -> list[Any]:
    """Return what an expression works on: both sides, a method's receiver, a call's arguments."""
    match node:
        case ast.BinOp(left, _, right) | ast.AugAssign(left, _, right):
            return [left, right]
        case ast.Compare(left, _, others):
            return [left, *others]
        case ast.UnaryOp(_, value) | ast.Attribute(value) | ast.Subscript(value):
            return [value]
        case ast.Call(ast.Attribute(receiver), arguments) if not _is_library(receiver):
            return [receiver, *arguments]
        case ast.Call(_, arguments):
            return list(arguments)
    return []


def _is_library(node: Any) -> bool:
    while isinstance(node, ast.Attribute):
        node = node.value
    return isinstance(node, ast.Name) and node.id in ("torch", "backlit", "F", "nn", "np", "math")


def rewritten(node: Any, replacement: str) -> str | None:
    """Return the statement around `node`, with `replacement` in the node's place."""
    whole = statement(node)
    if whole is None:
        return None
    if whole is node:
        return replacement
    # `copy.deepcopy` would follow the parents, so the copy is made by parsing.
    copy = ast.parse(ast.unparse(whole)).body[0]
    twin = dict(zip(ast.walk(whole), ast.walk(copy), strict=False)).get(node)

    class Swap(ast.NodeTransformer):
        def visit(self, piece: ast.AST) -> Any:
            return new if piece is twin else self.generic_visit(piece)

    try:
        new = ast.parse(replacement, mode="eval").body
    except SyntaxError:
        return None
    return text_of(Swap().visit(copy), longest=160)
