"""What the optimizers that update each parameter from its own gradient have in common."""

from collections.abc import Callable
from typing import Any, ClassVar

import backlit
from backlit import Tensor, _core
from backlit.optim.optimizer import Optimizer, ParamsT

Group = dict[str, Any]
State = dict[str, Any]
Rate = float | Tensor

_NON_NEGATIVE = {
    "lr": "learning rate",
    "eps": "epsilon value",
    "momentum": "momentum value",
    "weight_decay": "weight_decay value",
    "alpha": "alpha value",
    "lr_decay": "lr_decay value",
    "momentum_decay": "momentum_decay value",
    "initial_accumulator_value": "initial_accumulator_value value",
}


class FirstOrderOptimizer(Optimizer):
    """A subclass names its state and defines `_update`, its rule for one real tensor."""

    _buffers: ClassVar[tuple[str, ...]] = ()  # state shaped like the parameter, at first zero

    def __init__(self, params: ParamsT, defaults: Group) -> None:
        check_options(defaults)
        super().__init__(params, defaults)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Bring up to date the checkpoints of older PyTorch releases."""
        super().__setstate__(state)
        for group in self.param_groups:
            for option, default in self.defaults.items():
                group.setdefault(option, default)
        for entry in self.state.values():
            if isinstance(entry, dict) and isinstance(entry.get("step"), int | float):
                entry["step"] = scalar(entry["step"])

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters that have a gradient. Returns what `closure` does, if given."""
        loss = None
        if closure is not None:
            with backlit.enable_grad():
                loss = closure()
        recording = _core.get_grad_enabled()  # `no_grad` would add a third to a small model's step
        try:
            for group in self.param_groups:
                differentiable = bool(group.get("differentiable"))
                _core.set_grad_enabled(differentiable)
                if differentiable or not self._update_natively(group):
                    for param in group["params"]:
                        if param.grad is not None:
                            self._update_parameter(param, group, differentiable)
        finally:
            _core.set_grad_enabled(recording)
        return loss

    def _update_natively(self, group: Group) -> bool:
        """Update the whole group in one native call, or return False having changed no value."""
        return False

    def _update_parameter(self, param: Tensor, group: Group, differentiable: bool) -> None:
        state = self._state_of(param, group)
        if differentiable:  # the graph of earlier steps has saved the present tensors
            state.update({k: v.clone() for k, v in state.items() if isinstance(v, Tensor)})
        if "step" in state:
            state["step"].add_(1)
        grad = -param.grad if group.get("maximize") else param.grad
        if param.is_complex():
            state = {name: as_real(value) for name, value in state.items()}
            param, grad = as_real(param), as_real(grad)
        self._update(param, self._decay(param, grad, group), state, group)

    def _state_of(self, param: Tensor, group: Group) -> State:
        state = self.state[param]
        if not state:
            state.update(self._initial_state(param, group))
        return state

    def _initial_state(self, param: Tensor, group: Group) -> State:
        return {"step": scalar(0)} | {name: backlit.zeros_like(param) for name in self._buffers}

    def _decay(self, param: Tensor, grad: Tensor, group: Group) -> Tensor:
        """Apply weight decay, to the parameter or to the gradient, and return the gradient."""
        decay = group.get("weight_decay", 0)
        if decay == 0:
            return grad
        if self._decouples_decay(group):
            param.mul_(1 - group["lr"] * decay)
            return grad
        return grad.add(param, alpha=decay)

    def _decouples_decay(self, group: Group) -> bool:
        return group.get("decoupled_weight_decay", False)

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        raise NotImplementedError


def check_options(options: Group) -> None:
    """Reject the values that no optimizer can use."""
    if isinstance(options["lr"], Tensor) and options["lr"].numel() != 1:
        raise ValueError(f"Tensor lr must be 1-element, not of shape {tuple(options['lr'].shape)}")
    for option, label in _NON_NEGATIVE.items():
        value = options.get(option, 0)
        if not isinstance(value, tuple | list) and not value >= 0:
            raise ValueError(f"Invalid {label}: {value} (it cannot be negative)")
    for index, beta in enumerate(options.get("betas", ())):
        if not 0 <= beta < 1:
            raise ValueError(f"Invalid beta parameter at index {index}: {beta} is not in [0, 1)")


def scalar(value: float) -> Tensor:
    """A number in an optimizer's state. It stays on the host, and never in half precision."""
    wide = backlit.get_default_dtype() == backlit.float64
    dtype = backlit.float64 if wide else backlit.float32
    return backlit.tensor(float(value), dtype=dtype, device="cpu")


def descend(param: Tensor, rate: Rate, direction: Tensor, scale: Tensor | None = None) -> None:
    """Subtract `rate * direction / scale` from `param`."""
    if isinstance(rate, Tensor):
        param.sub_(rate.squeeze() * (direction if scale is None else direction / scale))
    elif scale is None:
        param.add_(direction, alpha=-rate)
    else:
        param.addcdiv_(direction, scale, value=-rate)


def average_square(average: Tensor, value: Tensor, keep: Rate) -> Tensor:
    """Move the running `average` towards `value ** 2`, keeping the share `keep` of it."""
    if isinstance(keep, Tensor):
        return average.lerp_(value * value, 1 - keep)
    return average.mul_(keep).addcmul_(value, value, value=1 - keep)


def as_real(value: Tensor) -> Tensor:
    """View complex numbers as pairs of real ones, which are optimized independently."""
    return backlit.view_as_real(value) if value.is_complex() else value
