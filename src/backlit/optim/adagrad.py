"""The Adagrad optimizer (Duchi, Hazan and Singer, 2011)."""

import backlit
from backlit import Tensor
from backlit.optim._first_order import FirstOrderOptimizer, Group, Rate, State, descend, scalar
from backlit.optim.optimizer import ParamsT


class Adagrad(FirstOrderOptimizer):
    """Divides each gradient by the root of the sum of all its squares so far."""

    def __init__(
        self,
        params: ParamsT,
        lr: Rate = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        options = {
            "lr": lr,
            "lr_decay": lr_decay,
            "eps": eps,
            "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, options)
        for group in self.param_groups:
            for param in group["params"]:
                self._state_of(param, group)

    def _initial_state(self, param: Tensor, group: Group) -> State:
        start = group["initial_accumulator_value"]
        total = backlit.full_like(param, complex(start, start) if param.is_complex() else start)
        return {"step": scalar(0), "sum": total}

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        rate = group["lr"] / (1 + (state["step"].item() - 1) * group["lr_decay"])
        descend(param, rate, grad, state["sum"].addcmul_(grad, grad).sqrt() + group["eps"])
