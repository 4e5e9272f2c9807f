"""Stochastic gradient descent."""

from backlit import Tensor, _core
from backlit.optim._first_order import FirstOrderOptimizer, Group, Rate, descend
from backlit.optim.optimizer import ParamsT

_sgd_update = _core.function("_sgd_update")


class SGD(FirstOrderOptimizer):
    """Steps against the gradient, or with `momentum` against a decaying sum of gradients."""

    def __init__(
        self,
        params: ParamsT,
        lr: Rate = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError(
                "Nesterov momentum requires a momentum and zero dampening, "
                f"but got {momentum=} and {dampening=}"
            )
        options = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "foreach": foreach,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, options)

    def _update_natively(self, group: Group) -> bool:
        params, grads, velocities = [], [], []
        states, momentum = self.state, group["momentum"]
        for param in group["params"]:
            if (grad := param.grad) is not None:
                params.append(param)
                grads.append(grad)
                if momentum:
                    if (velocity := states[param].get("momentum_buffer")) is None:
                        return False  # the first step makes the buffer
                    velocities.append(velocity)
        return _sgd_update(
            params, grads, velocities, float(group["lr"]), momentum, group["dampening"],
            group["weight_decay"], bool(group["nesterov"]), bool(group["maximize"]), False,
        )  # fmt: skip

    def _update_parameter(self, param: Tensor, group: Group, differentiable: bool) -> None:
        grad = self._decay(param, -param.grad if group["maximize"] else param.grad, group)
        if momentum := group["momentum"]:
            state = self.state[param]
            velocity = state.get("momentum_buffer")
            if velocity is None:
                velocity = grad.clone()
            else:
                velocity = velocity * momentum if differentiable else velocity.mul_(momentum)
                velocity.add_(grad, alpha=1 - group["dampening"])
            state["momentum_buffer"] = velocity
            grad = grad.add(velocity, alpha=momentum) if group["nesterov"] else velocity
        descend(param, group["lr"], grad)
