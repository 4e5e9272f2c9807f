"""Seeding, saving and restoring the default generator of each GPU."""

from __future__ import annotations

from collections.abc import Iterable

from .._core import Tensor
from .._operators.generator import Generator, device_generators
from .._types import Device
from ._selection import device_count, is_available, resolve

__all__ = [
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "manual_seed",
    "manual_seed_all",
    "seed",
    "seed_all",
    "set_rng_state",
    "set_rng_state_all",
]


def manual_seed(seed: int) -> None:
    """Seed the current GPU. Without one, this does nothing."""
    if is_available():
        device_generators[resolve(None)].manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    """Seed every GPU, if there is any."""
    device_generators.manual_seed(int(seed))


def seed() -> None:
    """Seed the current GPU from the operating system."""
    manual_seed(Generator().seed())


def seed_all() -> None:
    """Give every GPU one seed from the operating system."""
    manual_seed_all(Generator().seed())


def initial_seed() -> int:
    """Return the seed that the current GPU's generator started from."""
    return device_generators[resolve(None)].initial_seed()


def get_rng_state(device: Device = "cuda") -> Tensor:
    """Return the state of a GPU's generator, as a host tensor of bytes."""
    return device_generators[resolve(device)].get_state()


def set_rng_state(new_state: Tensor, device: Device = "cuda") -> None:
    """Continue a GPU's generator from a state that `get_rng_state` gave."""
    device_generators[resolve(device)].set_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    """Return the state of each GPU's generator."""
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    """Continue each GPU's generator from its state."""
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
