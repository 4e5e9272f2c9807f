"""Library kernels that find elements."""

from typing import Any


def nonzero(xp: Any, input: Any) -> Any:
    """Return a row of indices for each element that is not zero."""
    if input.ndim == 0:
        return xp.empty((int(bool(input)), 0), "int64")
    return xp.stack(xp.nonzero(input), axis=1)
