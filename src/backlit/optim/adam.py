"""The Adam optimizer (Kingma and Ba, 2015; `amsgrad` is from Reddi et al., 2018)."""

import backlit
from backlit import Tensor, _core
from backlit.optim._first_order import (
    FirstOrderOptimizer,
    Group,
    Rate,
    State,
    average_square,
    descend,
)
from backlit.optim.optimizer import ParamsT

_adam_update = _core.function("_adam_update")


class Adam(FirstOrderOptimizer):
    """Steps along the recent mean of each gradient, divided by its root mean square."""

    _buffers = ("exp_avg", "exp_avg_sq")

    def __init__(
        self,
        params: ParamsT,
        lr: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        options = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "differentiable": differentiable,
            "fused": fused,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, options)

    def _initial_state(self, param: Tensor, group: Group) -> State:
        state = super()._initial_state(param, group)
        if group["amsgrad"]:
            state["max_exp_avg_sq"] = backlit.zeros_like(param)
        return state

    def _update_natively(self, group: Group) -> bool:
        params, grads, means, squares, peaks, steps = [], [], [], [], [], []
        states, amsgrad = self.state, group["amsgrad"]
        for param in group["params"]:
            if (grad := param.grad) is not None:
                state = states[param] or self._state_of(param, group)
                params.append(param)
                grads.append(grad)
                means.append(state["exp_avg"])
                squares.append(state["exp_avg_sq"])
                steps.append(state["step"])
                if amsgrad:
                    peaks.append(state["max_exp_avg_sq"])
        beta1, beta2 = group["betas"]
        return _adam_update(
            params, grads, means, squares, peaks, steps,
            float(group["lr"]), float(beta1), float(beta2), group["eps"], group["weight_decay"],
            bool(group["decoupled_weight_decay"]), bool(group["maximize"]),
        )  # fmt: skip

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        (beta1, beta2), step = group["betas"], state["step"].item()
        mean = state["exp_avg"].lerp_(grad, 1 - beta1)
        square = average_square(state["exp_avg_sq"], grad, beta2)
        if group["amsgrad"]:
            peak = state["max_exp_avg_sq"]
            square = peak.copy_(backlit.maximum(peak.clone(), square))
        scale = (square.sqrt() / (1 - beta2**step) ** 0.5).add_(group["eps"])
        descend(param, group["lr"] / (1 - beta1**step), mean, scale)
