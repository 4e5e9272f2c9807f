"""The Adadelta optimizer (Zeiler, 2012)."""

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


class Adadelta(FirstOrderOptimizer):
    """Scales each gradient by the ratio of recent step sizes to recent gradient sizes."""

    _buffers = ("square_avg", "acc_delta")

    def __init__(
        self,
        params: ParamsT,
        lr: Rate = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        if not 0 <= rho <= 1:
            raise ValueError(f"Invalid rho value: {rho} is not in [0, 1]")
        options = {
            "lr": lr,
            "rho": rho,
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
            "capturable": capturable,
            "foreach": foreach,
            "differentiable": differentiable,
        }
        super().__init__(params, options)

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        rho, eps = group["rho"], group["eps"]
        grad_size = (average_square(state["square_avg"], grad, rho) + eps).sqrt()
        delta = (state["acc_delta"] + eps).sqrt() / grad_size * grad
        average_square(state["acc_delta"], delta, rho)
        descend(param, group["lr"], delta)
