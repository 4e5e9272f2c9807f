"""The Laplace distribution."""

from __future__ import annotations

from typing import Any, ClassVar

import backlit
from backlit import Tensor
from backlit.distributions import constraints
from backlit.distributions._families import ElementwiseFamily, Parameter, delegated
from backlit.distributions.distribution import Shape


class Laplace(ElementwiseFamily):
    """Exponential tails of mean length `scale` on both sides of `loc`."""

    arg_constraints: ClassVar[Any] = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    loc: Tensor
    scale: Tensor
    mean = mode = delegated("loc")

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, loc=loc, scale=scale)

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale**2

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = self.loc.new_empty(self._extended_shape(sample_shape))
        return self._centred_quantile(noise.uniform_(backlit.finfo(noise.dtype).eps - 1, 1))

    def log_prob(self, value: Tensor) -> Tensor:
        return -(2 * self.scale).log() - (self._checked(value) - self.loc).abs() / self.scale

    def cdf(self, value: Tensor) -> Tensor:
        offset = (self._checked(value) - self.loc) / self.scale
        return 0.5 - 0.5 * offset.sign() * (-offset.abs()).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self._centred_quantile(2 * value - 1)

    def entropy(self) -> Tensor:
        return (2 * self.scale).log() + 1

    def _centred_quantile(self, level: Tensor) -> Tensor:
        """Like `icdf`, for levels that run from -1 to 1."""
        return self.loc - self.scale * level.sign() * (-level.abs()).log1p()
