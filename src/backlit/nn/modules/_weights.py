"""The parameters that layers start with."""

from __future__ import annotations

import math
from typing import Any

import backlit
from backlit import Tensor
from backlit.nn import init
from backlit.nn.parameter import Parameter, is_lazy


def unfilled(shape: Any, device: Any, dtype: Any, wanted: bool = True) -> Any:
    """A parameter for `reset_parameters` to fill, or `None` if it is not `wanted`."""
    return Parameter(backlit.empty(shape, device=device, dtype=dtype)) if wanted else None


def fill_by_fan(fan: int, *tensors: Tensor | None) -> None:
    """Draw each tensor uniformly within `1 / sqrt(fan)` of zero."""
    bound = 1 / math.sqrt(fan) if fan else 0
    for tensor in tensors:
        if tensor is not None:
            init.uniform_(tensor, -bound, bound)


def fill_affine(weight: Tensor, bias: Tensor | None) -> None:
    """The start of a linear or convolution layer."""
    if not is_lazy(weight):
        fill_by_fan(math.prod(weight.shape[1:]), weight, bias)


def fill_identity(scale: Tensor | None, shift: Tensor | None) -> None:
    """The start of a norm's scale and shift, which changes nothing."""
    for tensor, value in ((scale, 1), (shift, 0)):
        if tensor is not None and not is_lazy(tensor):
            init.constant_(tensor, value)
