"""Transforms of functions, which nest in any order: derivatives, Jacobians and `vmap`."""

from ._functionalize import functionalize
from ._jacobians import hessian, jacfwd, jacrev, linearize
from ._jvp import jvp
from ._modules import functional_call, replace_all_batch_norm_modules_, stack_module_state
from ._reverse import grad, grad_and_value, vjp
from ._vmap import vmap

__all__ = [
    "functional_call",
    "functionalize",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "linearize",
    "replace_all_batch_norm_modules_",
    "stack_module_state",
    "vjp",
    "vmap",
]
