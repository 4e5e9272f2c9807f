"""A traced derivative rule as C++ that calls operators."""

import json
import math
from collections.abc import Callable
from typing import Any

from .table import Expr, parameters_of, trace

# Python's own operators, so that numbers combine as they would in the rule itself.
_PROTOCOL = {
    "add": "PyNumber_Add({}, {})",
    "sub": "PyNumber_Subtract({}, {})",
    "mul": "PyNumber_Multiply({}, {})",
    "div": "PyNumber_TrueDivide({}, {})",
    "neg": "PyNumber_Negative({})",
    "bitwise_and": "PyNumber_And({}, {})",
    "bitwise_or": "PyNumber_Or({}, {})",
    **{
        name: f"PyObject_RichCompare({{}}, {{}}, Py_{name.upper()})"
        for name in ("lt", "le", "gt", "ge", "eq", "ne")
    },
}


def _constant(value: Any) -> str:
    if value is None:
        return "Ref(Py_None)"
    if isinstance(value, float) and not math.isfinite(value):
        return f"box({'-' * (value < 0)}{'Py_NAN' if math.isnan(value) else 'HUGE_VAL'})"
    return f"box({json.dumps(value)})"


def rule_body(rule: Callable[..., Any]) -> list[str]:
    """Return the statements of a `NativeRule`, whose argument is named `values`."""
    variables = parameters_of(rule)
    lines: list[str] = []
    named: dict[int, str] = {}

    def emit(node: Any) -> str:
        if isinstance(node, tuple | list):
            return f"tuple_of({', '.join(map(emit, node))})" if node else "box(Dims())"
        if not isinstance(node, Expr):
            return _constant(node)
        if node.args is None:
            return f"values[{variables.index(node.name)}]"
        if id(node) not in named:
            arguments = [emit(argument) for argument in (*node.args, *node.keywords.values())]
            if node.name in _PROTOCOL and not node.keywords:
                call = f"steal({_PROTOCOL[node.name].format(*arguments)})"
            else:
                names = ", ".join(f'"{name}"' for name in (node.name, *node.keywords))
                call = f"call_object<{names}>({', '.join(arguments)})"
            named[id(node)] = f"step{len(named)}"
            lines.append(f"Ref {named[id(node)]} = {call};")
        return named[id(node)]

    expression = trace(rule)
    result = emit(expression)
    return [*lines, f"return {result};"]
