"""Switches for the GPU's libraries. They are speed hints, and change nothing."""

from types import SimpleNamespace

from backlit import version

__all__ = ["is_built", "matmul"]

matmul = SimpleNamespace(
    allow_tf32=False,
    allow_fp16_reduced_precision_reduction=True,
    allow_bf16_reduced_precision_reduction=True,
)


def is_built() -> bool:
    """Say whether the `cuda` backend can start."""
    return version.cuda is not None
