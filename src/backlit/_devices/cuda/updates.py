"""The optimizers' steps: one generated kernel reads and writes each parameter's tensors once."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from ... import _core
from ..._core import Operator, Tensor
from ..._table.entry import Entry, Rule
from ..._table.expression import Expr, parameters_of
from ..._table.updates import adam_step, sgd_step
from ..._types import dtype
from .launch import launch
from .pointwise import assignment, working_type

Tensors = Sequence[Tensor]


@cache
def _body(entry: Entry, step: Rule, kind: dtype, names: tuple[str, ...], **switches: bool) -> str:
    variables = [Expr(name) if name in names else None for name in parameters_of(step)]
    lines = [f"using V = {working_type(kind)};"]
    lines += [f"const V {name}_ = cast<V>({name});" for name in names]
    for name, value in step(*variables, **switches).items():
        # The compiler shares what the blocks have in common.
        lines += ["{", *assignment(name, entry, _giving(value), working_type(kind)), "}"]
    return "\n".join(lines)


def _giving(value: Expr) -> Rule:
    return lambda: value


def _step(op: Operator, step: Rule, given: dict[str, Any], **switches: bool) -> None:
    operands = {name: value for name, value in given.items() if value is not None}
    body = _body(op.entry, step, given["param"].dtype, tuple(operands), **switches)
    written = tuple(n for n, value in operands.items() if isinstance(value, Tensor) and n != "grad")
    launch(step.__name__, body, operands, written)
    for name in written:
        _core.note_edit(operands[name])


def _sgd(
    op: Operator, out: bool, params: Tensors, grads: Tensors, buffers: Tensors, *settings: Any
) -> None:
    lr, momentum, dampening, weight_decay, nesterov, maximize, first_step = settings
    numbers = {"lr": float(lr), "momentum": float(momentum), "gain": 1.0 - dampening}
    numbers["decay"] = float(weight_decay) or None
    for i, (param, grad) in enumerate(zip(params, grads, strict=True)):
        tensors = {"param": param, "grad": grad, "velocity": buffers[i] if momentum else None}
        _step(
            op, sgd_step, tensors | numbers, nesterov=nesterov, maximize=maximize, first=first_step
        )


def _adam(op: Operator, out: bool, params: Tensors, grads: Tensors, *rest: Any) -> None:
    averages, squares, peaks, steps, lr, beta1, beta2, eps, weight_decay, decoupled, maximize = rest
    numbers = {"gain1": 1.0 - beta1, "beta2": float(beta2), "gain2": 1.0 - beta2, "eps": float(eps)}
    numbers["decay"] = None if decoupled else float(weight_decay) or None
    numbers["shrink"] = 1.0 - lr * weight_decay if decoupled else 1.0
    for i, (param, grad) in enumerate(zip(params, grads, strict=True)):
        count = steps[i].add_(1).item()  # The counts are on the host.
        numbers["step_size"] = lr / (1 - beta1**count)
        numbers["correction"] = 1 / math.sqrt(1 - beta2**count)
        tensors = {"param": param, "grad": grad, "average": averages[i], "square": squares[i]}
        tensors["peak"] = peaks[i] if peaks else None
        _step(op, adam_step, tensors | numbers, maximize=maximize, quick=beta1 <= 0.5)


KERNELS: dict[str, Callable[..., None]] = {"_sgd_update": _sgd, "_adam_update": _adam}
