"""Stands in for `cupyx`, which holds what CuPy has beyond NumPy."""

from contextlib import AbstractContextManager, nullcontext

from .functions import Namespace

scipy = Namespace("scipy")


def errstate(*, linalg: str) -> AbstractContextManager[None]:
    """Have failed factorisations raise, as NumPy's always do."""
    assert linalg == "raise"
    return nullcontext()
