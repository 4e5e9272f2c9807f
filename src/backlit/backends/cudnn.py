"""cuDNN's switches. Programs may set them, but backlit does not use cuDNN."""

enabled = allow_tf32 = True
benchmark = deterministic = False


def is_available() -> bool:
    """Return False."""
    return False


def version() -> None:
    """Return None, as PyTorch does without cuDNN."""
