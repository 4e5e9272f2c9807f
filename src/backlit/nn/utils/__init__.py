"""Tools around modules: gradient clipping, packed sequences and parametrizations."""

from importlib import import_module
from typing import Any

from .clip_grad import clip_grad_norm_, clip_grad_value_, clip_grads_with_norm_, get_total_norm
from .convert_parameters import parameters_to_vector, vector_to_parameters

__all__ = [
    "clip_grad_norm", "clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_",
    "get_total_norm", "parameters_to_vector", "remove_spectral_norm", "remove_weight_norm",
    "spectral_norm", "vector_to_parameters", "weight_norm",
]  # fmt: skip

clip_grad_norm = clip_grad_norm_  # the old spelling

_SUBMODULES = ("parametrizations", "parametrize", "rnn")
_HOOK_BASED = ("remove_spectral_norm", "remove_weight_norm", "spectral_norm", "weight_norm")


def __getattr__(name: str) -> Any:
    # These build on the layers, and the layers on `rnn`, so they load when first used.
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOOK_BASED:
        return getattr(import_module(f"{__name__}._hooked_norms"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
