"""The rectified Adam optimizer (Liu et al., 2020)."""

from backlit import Tensor
from backlit.optim._first_order import (
    FirstOrderOptimizer,
    Group,
    Rate,
    State,
    average_square,
    descend,
)
from backlit.optim.optimizer import ParamsT


class RAdam(FirstOrderOptimizer):
    """Adam that takes plain momentum steps until its variance estimate can be trusted."""

    _buffers = ("exp_avg", "exp_avg_sq")

    def __init__(
        self,
        params: ParamsT,
        lr: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        options = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "decoupled_weight_decay": decoupled_weight_decay,
            "differentiable": differentiable,
        }
        super().__init__(params, options)

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        (beta1, beta2), step = group["betas"], state["step"].item()
        mean = state["exp_avg"].lerp_(grad, 1 - beta1)
        square = average_square(state["exp_avg_sq"], grad, beta2)
        rate, correction = group["lr"] / (1 - beta1**step), 1 - beta2**step
        # How many gradients the variance estimate rests on, in the long run and now.
        limit = 2 / (1 - beta2) - 1
        length = limit - 2 * step * beta2**step / correction
        if length <= 5:
            descend(param, rate, mean)
            return
        trust = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
        descend(param, rate * (trust * correction) ** 0.5, mean, square.sqrt() + group["eps"])
