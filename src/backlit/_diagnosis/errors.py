"""Adds the user's line to the errors and warnings of autograd."""

from __future__ import annotations

import warnings
from typing import Any

from .._core import Node, Tensor


def _place(subject: Any) -> str:
    origin = subject._origin
    return f"\n  made at {origin.file}:{origin.line}" if origin.code else ""


def diagnose(symptom: str, message: str, *subjects: Any) -> str:
    """Return an error's message, with where its first subject was made."""
    return message + (_place(subjects[0]) if isinstance(subjects[0], Tensor | Node) else "")


def node_failed(error: BaseException, node: Node) -> None:
    """Note which forward line an error in the backward pass belongs to."""
    error.add_note(f"in {node.name()}{_place(node)}")


def non_leaf_grad_read(tensor: Tensor) -> None:
    """Warn that a non-leaf's `.grad` is not filled."""
    warnings.warn(
        "The .grad attribute of a Tensor that is not a leaf Tensor is being accessed, and backward "
        f"does not fill it unless you call retain_grad() on it.{_place(tensor)}",
        stacklevel=2,
    )
