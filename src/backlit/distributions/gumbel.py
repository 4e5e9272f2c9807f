"""The Gumbel distribution."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import backlit
from backlit import Tensor
from backlit.distributions import constraints
from backlit.distributions._families import ElementwiseFamily, Parameter, delegated
from backlit.distributions._formulas import EULER
from backlit.distributions.distribution import Shape


class Gumbel(ElementwiseFamily):
    """The limiting distribution of a maximum, with its peak at `loc`."""

    arg_constraints: ClassVar[Any] = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    loc: Tensor
    scale: Tensor
    mode = delegated("loc")

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.loc + EULER * self.scale

    @property
    def variance(self) -> Tensor:
        return (math.pi * self.scale) ** 2 / 6

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        limits = backlit.finfo(self.loc.dtype)
        level = self.loc.new_empty(self._extended_shape(sample_shape)).uniform_()
        return self.icdf(limits.tiny + level * (1 - limits.eps))

    def log_prob(self, value: Tensor) -> Tensor:
        below = (self.loc - self._checked(value)) / self.scale
        return below - below.exp() - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return (-((self.loc - self._checked(value)) / self.scale).exp()).exp()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale * (-value.log()).log()

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + EULER)
