"""What programs ask about GPUs before they choose a device. backlit has no GPU backend yet."""

from backlit.cuda import amp

__all__ = ["amp", "device_count", "empty_cache", "is_available", "manual_seed", "manual_seed_all"]


def device_count() -> int:
    """Return the number of GPUs that backlit can use."""
    return 0


def is_available() -> bool:
    """Say whether backlit can use a GPU."""
    return device_count() > 0


def manual_seed(seed: int) -> None:
    """Seed the current GPU. As in PyTorch, without one it does nothing."""


def manual_seed_all(seed: int) -> None:
    """Seed every GPU. As in PyTorch, without one it does nothing."""


def empty_cache() -> None:
    """Give unused GPU memory back. As in PyTorch, without a GPU it does nothing."""
