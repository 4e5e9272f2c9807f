"""A model's parameters as one flat vector, and back."""

from __future__ import annotations

from collections.abc import Iterable

import backlit
from backlit import Tensor


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """All the elements in order, in a new tensor that gradients flow back through."""
    return backlit.cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Point the parameters at consecutive stretches of the memory of `vec`."""
    if not isinstance(vec, Tensor):
        raise TypeError(f"expected a Tensor, but got {type(vec).__name__}")
    parameters = list(parameters)
    sizes = [parameter.numel() for parameter in parameters]
    if len(vec) < sum(sizes):
        raise RuntimeError(f"the parameters have {sum(sizes)} elements, but vec has {len(vec)}")
    for parameter, values in zip(parameters, vec.data[: sum(sizes)].split(sizes), strict=True):
        parameter.data = values.view_as(parameter)
