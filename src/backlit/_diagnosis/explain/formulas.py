"""The table's derivative rules, written as a person would write them."""

from __future__ import annotations

import ast
import operator
from collections.abc import Mapping
from typing import Any

from ..._core import Node
from ..._table.entry import Rule
from ..._table.expression import Expr, trace
from ..numbers import number

_ARITHMETIC = {"add": ast.Add, "sub": ast.Sub, "mul": ast.Mult, "div": ast.Div, "pow": ast.Pow}
_BINARY = {
    **_ARITHMETIC,
    **dict.fromkeys(["matmul", "mm", "bmm"], ast.MatMult),
    **{"bitwise_and": ast.BitAnd, "bitwise_or": ast.BitOr},
}
_COMPARISONS = {"lt": ast.Lt, "le": ast.LtE, "gt": ast.Gt, "ge": ast.GtE, "eq": ast.Eq}
_COMPARISONS["ne"] = ast.NotEq
_SAME_FOR_REALS = ("conj", "real")
_FOLDED = ("add", "sub", "mul", "neg", *_COMPARISONS)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _simplified(name: str, args: list[Any], keywords: dict[str, Any]) -> Any:
    first, last = args[0], args[-1]
    if name in _FOLDED and all(map(_is_number, args)):
        return getattr(operator, name)(*args)
    if name == "where" and _is_number(first):
        return args[1] if first else last
    if name == "_scale_grad":
        return _simplified("mul", args, {})
    if name == "_factor_grad":
        other = Expr("mT", (args[1],))
        product = Expr("matmul", (first, other) if args[2] else (other, first))
        return _simplified("mul", [product, last], {}) if len(args) > 4 else product
    if name == "_spread":
        repeated = Expr("expand", (first, args[1]))
        return repeated / Expr("number_averaged") if len(args) > 4 and last is True else repeated
    if name == "_filled":
        return last
    if name in _SAME_FOR_REALS or (
        name in ("mul", "div", "pow") and _is_number(last) and last == 1
    ):
        return first
    if name == "mul" and _is_number(first) and abs(first) == 1:
        return last if first == 1 else Expr("neg", (last,))
    return Expr(name, tuple(args), keywords)


def _substituted(value: Any, given: Mapping[str, Any]) -> Any:
    if callable(value) and not isinstance(value, Expr):
        raise TypeError("the rule reads an attribute of a tensor, such as its shape")
    if isinstance(value, tuple | list):
        return tuple(_substituted(item, given) for item in value)
    if not isinstance(value, Expr):
        return value
    if value.args is None:
        return given.get(value.name, value)
    keywords = {key: _substituted(item, given) for key, item in value.keywords.items()}
    return _simplified(value.name, list(_substituted(value.args, given)), keywords)


def _syntax(value: Any) -> ast.expr:
    if isinstance(value, tuple):
        return ast.Tuple(list(map(_syntax, value)))
    if not isinstance(value, Expr):
        is_plain = _is_number(value) and not isinstance(value, bool)
        if is_plain and value < 0:
            return ast.UnaryOp(ast.USub(), _syntax(-value))
        return ast.Name(number(value) if is_plain else repr(value))
    if value.args is None:
        try:
            return ast.parse(value.name, mode="eval").body
        except SyntaxError:
            return ast.Name(value.name)
    name, args = value.name, list(map(_syntax, value.args))
    if name in _BINARY and len(args) == 2 and not value.keywords:
        return ast.BinOp(args[0], _BINARY[name](), args[1])
    if name in _COMPARISONS:
        return ast.Compare(args[0], [_COMPARISONS[name]()], args[1:])
    if name in ("neg", "bitwise_not"):
        return ast.UnaryOp(ast.USub() if name == "neg" else ast.Invert(), args[0])
    if name in ("t", "mT"):
        return ast.Attribute(args[0], name.replace("t", "T"))
    keywords = [ast.keyword(key, _syntax(item)) for key, item in value.keywords.items()]
    return ast.Call(ast.Name(name), args, keywords)


def formula(rule: Rule, given: Mapping[str, Any] | None = None) -> str | None:
    """Return a rule for real numbers as code, with `given` in its variables' places.

    A rule that branches on its arguments has no single formula, and gives None.
    """
    try:
        return ast.unparse(_syntax(_substituted(trace(rule), given or {})))
    except (TypeError, ValueError, AttributeError, RuntimeError, IndexError):
        return None


def plain_values(node: Node) -> dict[str, Any]:
    """Return the numbers among what a primitive's node holds, by the names in its rules."""
    pairs = zip(node._operator.entry.saved(), node._peek(), strict=False)
    return {
        name: held.value for name, held in pairs if held.state == "kept" and _is_number(held.value)
    }
