"""Tells every rank which parameters got no gradient on which rank, and why."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from typing import NoReturn

import backlit
from backlit import Tensor

from ._groups import ProcessGroup
from ._objects import gathered

_MOST_NAMES = 8


def _cause(outputs: Sequence[Tensor], parameter: Tensor) -> str:
    """Return why no output depends on a parameter, or else that the loss left that output out."""
    if not outputs:
        return ""
    if any(_reaches(output, parameter) for output in outputs):
        return "An output of the model depends on it, but the loss does not use that output."
    return str(backlit.explain(outputs[0], parameter))


def _reaches(output: Tensor, parameter: Tensor) -> bool:
    seen, waiting = set(), [output.grad_fn]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            if getattr(node, "variable", None) is parameter:
                return True
            seen.add(node)
            waiting += [after for after, _ in node.next_functions]
    return output is parameter


def report_missing(
    here: Mapping[str, Tensor], outputs: Sequence[Tensor], group: ProcessGroup
) -> NoReturn:
    """Raise the same error on every rank; `here` is what this one lacked."""
    account = ""
    if here:
        account = ", ".join(f"`{name}`" for name in list(here)[:_MOST_NAMES])
        if len(here) > _MOST_NAMES:
            account += f" and {len(here) - _MOST_NAMES} more"
        account += "\n" + textwrap.indent(_cause(outputs, next(iter(here.values()))), "    ")
    ranks_of: dict[str, list[str]] = {}
    for rank, theirs in zip(group._ranks, gathered(account, group), strict=True):
        ranks_of.setdefault(theirs, []).append(str(rank))
    lines = [f"  on rank {', '.join(ranks)}: {text}" for text, ranks in ranks_of.items() if text]
    raise RuntimeError(
        "DistributedDataParallel expected to have finished reduction, but some parameters got no "
        "gradient\n" + "\n".join(lines) + "\n  If that is intended, pass "
        "find_unused_parameters=True, or freeze them before wrapping the model."
    )
