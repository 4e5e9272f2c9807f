"""The older weight norm and spectral norm, which recompute the weight before each forward."""

from __future__ import annotations

from typing import Any, TypeVar

from backlit import Tensor
from backlit.nn.modules.module import Module
from backlit.nn.parameter import Parameter

from ._norms import norm_except, output_dim, power_iteration, random_directions, rows_along, sigma

AnyModule = TypeVar("AnyModule", bound=Module)


class _Recompute:
    """A forward pre-hook that sets the attribute `name` from the tensors `name + suffix`."""

    suffixes: tuple[str, ...]

    def __init__(self, module: Module, name: str, dim: int) -> None:
        if self._key_in(module, name) is not None:
            raise RuntimeError(f"Cannot register two {type(self).__name__} hooks on {name!r}")
        self.name, self.dim = name, dim

    @classmethod
    def _key_in(cls, module: Module, name: str) -> int | None:
        hooks = module._forward_pre_hooks.items()
        return next((key for key, hook in hooks if type(hook) is cls and hook.name == name), None)

    def weight(self, module: Module, training: bool) -> Tensor:
        raise NotImplementedError

    def parts(self, module: Module) -> list[Tensor]:
        return [getattr(module, self.name + suffix) for suffix in self.suffixes]

    def __call__(self, module: Module, args: Any) -> None:
        setattr(module, self.name, self.weight(module, module.training))

    @classmethod
    def remove(cls, module: AnyModule, name: str) -> AnyModule:
        if (key := cls._key_in(module, name)) is None:
            raise ValueError(f"{cls.__name__} of {name!r} not found in {type(module).__name__}")
        weight = module._forward_pre_hooks.pop(key).weight(module, training=False)
        for suffix in cls.suffixes:
            delattr(module, name + suffix)
        setattr(module, name, Parameter(weight))
        return module


class WeightNorm(_Recompute):
    suffixes = ("_g", "_v")

    def weight(self, module: Module, training: bool) -> Tensor:
        length, direction = self.parts(module)
        return direction * (length / norm_except(direction, self.dim))


class SpectralNorm(_Recompute):
    suffixes = ("_orig", "_u", "_v")

    def __init__(self, module: Module, name: str, dim: int, steps: int, eps: float) -> None:
        super().__init__(module, name, dim)
        if steps <= 0:
            raise ValueError(f"n_power_iterations must be positive, not {steps}")
        self.n_power_iterations, self.eps = steps, eps

    def weight(self, module: Module, training: bool) -> Tensor:
        original, left, right = self.parts(module)
        matrix = rows_along(original, self.dim)
        if training:  # of the transpose, since this form moves the right vector first
            power_iteration(matrix.t(), right, left, self.n_power_iterations, self.eps)
        return original / sigma(matrix, left, right)

    def mark_version(self, module: Module, state: Any, prefix: str, metadata: Any) -> None:
        """Without this mark PyTorch would read the checkpoint as an older layout."""
        metadata.setdefault("spectral_norm", {})[f"{self.name}.version"] = 1


def weight_norm(module: AnyModule, name: str = "weight", dim: int | None = 0) -> AnyModule:
    """Replace a parameter by its lengths, `<name>_g`, and its directions, `<name>_v`."""
    hook = WeightNorm(module, name, -1 if dim is None else dim)
    weight = module.get_parameter(name).data
    delattr(module, name)
    module.register_parameter(f"{name}_g", Parameter(norm_except(weight, hook.dim)))
    module.register_parameter(f"{name}_v", Parameter(weight))
    module.register_forward_pre_hook(hook)
    hook(module, ())
    return module


def spectral_norm(
    module: AnyModule,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> AnyModule:
    """Replace a parameter by `<name>_orig` divided by its largest singular value."""
    dim = output_dim(module) if dim is None else dim
    hook = SpectralNorm(module, name, dim, n_power_iterations, eps)
    weight = module.get_parameter(name)
    left, right = random_directions(rows_along(weight.data, dim), eps)
    delattr(module, name)
    module.register_parameter(f"{name}_orig", weight)
    module.register_buffer(f"{name}_u", left)
    module.register_buffer(f"{name}_v", right)
    setattr(module, name, weight.data)  # so that initialising it reaches the parameter
    module.register_forward_pre_hook(hook)
    module.register_state_dict_post_hook(hook.mark_version)
    return module


def remove_weight_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    """Undo `weight_norm`, keeping the weight's present value."""
    return WeightNorm.remove(module, name)


def remove_spectral_norm(module: AnyModule, name: str = "weight") -> AnyModule:
    """Undo `spectral_norm`, keeping the weight's present value."""
    return SpectralNorm.remove(module, name)
