"""Factors given by position, as in `p.add_(-lr, grad)`, which many custom optimizers still do."""

from __future__ import annotations

import warnings
from numbers import Number
from typing import Any

from .._core import Function, Tensor

# For each function: how many operands it takes, and the factors that may come after the first.
_FORMS: dict[str, tuple[int, tuple[str, ...]]] = {
    **dict.fromkeys(["add", "sub"], (2, ("alpha",))),
    **dict.fromkeys(["addcdiv", "addcmul"], (3, ("value",))),
    **dict.fromkeys(["addbmm", "addmm", "addmv", "addr", "baddbmm"], (3, ("beta", "alpha"))),
}


def _is_factor(value: Any) -> bool:
    return value.ndim == 0 if isinstance(value, Tensor) else isinstance(value, Number)


def call_in_old_form(function: Function, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Make the call with its factors named, or return None if it is not in the old form."""
    operands, names = _FORMS.get(function.key.removesuffix("_"), (0, ()))
    count = len(args) - operands
    if not 0 < count <= len(names) or keywords.keys() & set(names):
        return None
    if "beta" in names and _is_factor(args[0]) and not _is_factor(args[1]):
        args = (args[1], args[0], *args[2:])  # The function takes `beta` before its input.
    factors = dict(zip(names, args[1 : 1 + count], strict=False))
    if not all(map(_is_factor, factors.values())):
        return None
    result = function(args[0], *args[1 + count :], **factors, **keywords)
    named = " and ".join(f"{name}=..." for name in factors)
    warnings.warn(
        f"This overload of {function.__name__} is deprecated: pass {named} last", stacklevel=3
    )
    return result
