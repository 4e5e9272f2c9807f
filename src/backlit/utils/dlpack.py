"""Sharing memory with other array libraries."""

from backlit._operators.conversion import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
