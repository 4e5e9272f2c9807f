"""The optimizers' fused steps. Each updates whole lists of tensors in place, outside autograd.

They return False, having changed nothing, unless each parameter shares a dense layout and a dtype
of float32 or float64 with its gradient and state. The optimizer then uses its own formula.
"""

from .entry import primitive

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
