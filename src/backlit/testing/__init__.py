"""Assertions for tests of tensor code."""

from backlit.testing._comparison import assert_close

__all__ = ["assert_close"]
