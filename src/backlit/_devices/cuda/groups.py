"""One kernel for a whole group of pointwise operators that `compile` has deferred."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ... import _core
from ..._core import Operator, Tensor
from ..._types import bool_, device, dtype
from .launch import launch
from .pointwise import formula_for
from .source import ELEMENTS

# A kind, a value and a dtype; csrc/fusion/group.cpp lists the kinds.
Operand = tuple[str, Any, dtype]
_THE_CALLER = "the core holds this memory until the kernel has been queued"


def compute_group(
    where: device, count: int, steps: Sequence[tuple[Operator, Sequence[Operand]]]
) -> None:
    """Run the steps on `count` elements. What the host keeps in blocks stays in registers."""
    operands: dict[str, Any] = {}
    names: dict[Any, str] = {}
    lines: list[str] = []

    def name_of(operand: Operand) -> str:
        kind, value, element = operand
        if kind == "block":
            return names[value]
        if kind == "number" or operand not in names:
            name = names[operand] = f"given{len(operands)}"
            layout = (count,), (int(kind == "all"),), element, where, _THE_CALLER, False
            operands[name] = value if kind == "number" else _core.from_pointer(value, *layout)
        return names[operand]

    for op, (result, *inputs) in steps:
        promoted = next(
            (element for _, _, element in (*inputs, result) if element is not bool_), bool_
        )
        formula = formula_for(op.entry.key if op.entry else op.name, promoted)
        bindings = [
            f"const auto {a} = {name_of(b)};" for a, b in zip(formula.names, inputs, strict=True)
        ]
        if result[0] == "block":
            names[result[1]] = f"value{len(lines)}"
            lines.append(f"{ELEMENTS[result[2]]} {name_of(result)};")
        lines += ["{", *bindings, f"auto& result = {name_of(result)};", formula.body, "}"]
    written = tuple(dict.fromkeys(names[result] for _, (result, *_) in steps if result[0] == "all"))
    if not written:
        return
    # In registers, two names for one memory would not see each other's writes.
    addresses = [value.data_ptr() for value in operands.values() if isinstance(value, Tensor)]
    is_aliased = len(set(addresses)) < len(addresses)
    # A launch takes its shape from the first operand, which must not be a number.
    operands = {written[0]: operands[written[0]], **operands}
    launch("group", "\n".join(lines), operands, () if is_aliased else written)
