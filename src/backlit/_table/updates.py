"""The optimizers' fused steps. Each updates whole lists of tensors in place, outside autograd.

They return False, having changed nothing, unless each parameter shares a dense layout and a dtype
of float32 or float64 with its gradient and state. The optimizer then uses its own formula.
"""

from typing import Any

from .entry import primitive
from .expression import ops


# A GPU's kernels are generated from these two. What a step does not use is None.
def sgd_step(
    param: Any, grad: Any, velocity: Any, lr: Any, momentum: Any, gain: Any, decay: Any,
    *, nesterov: bool, maximize: bool, first: bool,
) -> dict[str, Any]:  # fmt: skip
    """Return the new value of each tensor that SGD changes."""
    grad = _downhill(param, grad, decay, maximize)
    if velocity is None:
        return {"param": param - lr * grad}
    velocity = grad if first else momentum * velocity + gain * grad
    direction = grad + momentum * velocity if nesterov else velocity
    return {"param": param - lr * direction, "velocity": velocity}


def adam_step(
    param: Any, grad: Any, average: Any, square: Any, peak: Any, gain1: Any, beta2: Any, gain2: Any,
    eps: Any, decay: Any, shrink: Any, step_size: Any, correction: Any,
    *, maximize: bool, quick: bool,
) -> dict[str, Any]:  # fmt: skip
    """Return the new value of each tensor that Adam changes. `quick` says that gain1 >= 0.5."""
    grad = _downhill(param, grad, decay, maximize)
    # Stepping from the nearer end keeps the average exact when beta1 is 0.
    average = grad - (1 - gain1) * (grad - average) if quick else average + gain1 * (grad - average)
    square = beta2 * square + gain2 * grad * grad
    state = {"average": average, "square": square}
    if peak is not None:
        square = state["peak"] = ops.maximum(peak, square)
    return {
        "param": shrink * param - step_size * average / (square.sqrt() * correction + eps),
        **state,
    }


def _downhill(param: Any, grad: Any, decay: Any, maximize: bool) -> Any:
    grad = -grad if maximize else grad
    return grad if decay is None else grad + decay * param


primitive(
    "_sgd_update(params: Tensors, grads: Tensors, momentum_buffers: Tensors, lr: float, "
    "momentum: float, dampening: float, weight_decay: float, nesterov: bool, maximize: bool, "
    "first_step: bool)",
    kernel="_sgd_update",
    definition=lambda *arguments: False,
    doc="Take a step of SGD. On the `first_step` the momentum buffers are written but not read.",
)
primitive(
    "_adam_update(params: Tensors, grads: Tensors, exp_avgs: Tensors, exp_avg_sqs: Tensors, "
    "max_exp_avg_sqs: Tensors, steps: Tensors, lr: float, beta1: float, beta2: float, eps: float, "
    "weight_decay: float, decoupled: bool, maximize: bool)",
    kernel="_adam_update",
    definition=lambda *arguments: False,
    doc="Count and take a step of Adam. It is AMSGrad unless `max_exp_avg_sqs` is empty.",
)
