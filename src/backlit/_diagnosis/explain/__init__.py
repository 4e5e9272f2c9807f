"""`backlit.explain`: the answer to a question about a tensor, a node or a gradient."""

from __future__ import annotations

from typing import Any

from ..._core import Node, Tensor
from ..document import Explanation
from ..names import is_module
from ..replay import aside
from .chain import explain_derivative
from .nodes import explain_name, explain_node
from .parameters import explain_parameters
from .tensors import explain_tensor


def explain(subject: Any, wrt: Any = None) -> Explanation:
    """Explain a tensor, a node or a gradient. Nothing is changed, and no hook runs.

    - `explain(t)`: what `t.grad` means, whether `t` is a leaf, and whether it will get a `.grad`.
    - `explain(t.grad_fn)` or `explain("MeanBackward1")`: what that node is.
    - `explain(loss, t)`: the chain rule from `loss` to `t`, or why it gives None, zero or NaN.
    - `explain(loss, model)`: a table by parameter. `wrt` may also be an optimizer, or a list or
      dict of tensors. `explain(model)` gives the same for the `.grad`s as they are.

    >>> a = backlit.tensor(3.0, requires_grad=True)
    >>> b = a * 2
    >>> c = b**2
    >>> backlit.explain(c, a).factors
    {'dc/db': 12.0, 'db/da': 2.0}
    """
    with aside():
        if wrt is not None:
            if not isinstance(subject, Tensor):
                raise TypeError(f"explain(loss, wrt) takes a tensor first, not {_kind(subject)}")
            if isinstance(wrt, Tensor):
                return explain_derivative(subject, wrt)
            return explain_parameters(subject, wrt)
        if isinstance(subject, Tensor):
            return explain_tensor(subject)
        if isinstance(subject, Node):
            return explain_node(subject)
        if isinstance(subject, str):
            return explain_name(subject)
        if is_module(subject) or hasattr(subject, "param_groups"):
            return explain_parameters(None, subject)
    if subject is None:
        raise TypeError(
            "explain() got None. If that was `t.grad` or `t.grad_fn`, `explain(t)` says why it is "
            "None, and `explain(loss, t)` why no gradient reaches `t`."
        )
    raise TypeError(
        f"explain() takes a tensor, a node, a node's name, a module or an optimizer, not "
        f"{_kind(subject)}"
    )


def _kind(value: Any) -> str:
    return type(value).__name__
