"""Matrix products from the device's own library."""

from __future__ import annotations

from typing import Any


def matmul(xp: Any, input: Any, other: Any) -> Any:
    """Multiply vectors, matrices or batches of matrices of one dtype."""
    return xp.asarray(xp.matmul(input, other), order="C")
