"""The Cauchy distribution."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import backlit
from backlit import Tensor
from backlit.distributions import constraints
from backlit.distributions._families import ElementwiseFamily, Parameter, delegated
from backlit.distributions.distribution import Shape


class Cauchy(ElementwiseFamily):
    """A peak at `loc` of half-width `scale`, with tails too heavy to have a mean."""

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
        return backlit.full_like(self.loc, math.nan)

    @property
    def variance(self) -> Tensor:
        return backlit.full_like(self.loc, math.inf)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return (
            self.loc + self.loc.new_empty(self._extended_shape(sample_shape)).cauchy_() * self.scale
        )

    def log_prob(self, value: Tensor) -> Tensor:
        offset = (self._checked(value) - self.loc) / self.scale
        return -(math.pi * self.scale).log() - (offset**2).log1p()

    def cdf(self, value: Tensor) -> Tensor:
        return ((self._checked(value) - self.loc) / self.scale).atan() / math.pi + 0.5

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * (math.pi * (value - 0.5)).tan()

    def entropy(self) -> Tensor:
        return (4 * math.pi * self.scale).log()
