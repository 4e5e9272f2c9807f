"""The Adamax optimizer (Kingma and Ba, 2015)."""

import backlit
from backlit import Tensor
from backlit.optim._first_order import FirstOrderOptimizer, Group, Rate, State, descend
from backlit.optim.optimizer import ParamsT


class Adamax(FirstOrderOptimizer):
    """Adam with a decaying maximum of the gradients in place of their root mean square."""

    _buffers = ("exp_avg", "exp_inf")

    def __init__(
        self,
        params: ParamsT,
        lr: Rate = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        options = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "capturable": capturable,
        }
        super().__init__(params, options)

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        beta1, beta2 = group["betas"]
        mean, peak = state["exp_avg"].lerp_(grad, 1 - beta1), state["exp_inf"]
        peak.copy_(backlit.maximum(peak * beta2, grad.abs() + group["eps"]))
        descend(param, group["lr"] / (1 - beta1 ** state["step"].item()), mean, peak)
