"""The log-normal distribution."""

from __future__ import annotations

from backlit import Tensor
from backlit.distributions import constraints
from backlit.distributions._families import Parameter, delegated
from backlit.distributions.normal import Normal
from backlit.distributions.transformed_distribution import TransformedDistribution
from backlit.distributions.transforms import ExpTransform


class LogNormal(TransformedDistribution):
    """A positive number whose logarithm is `Normal(loc, scale)`."""

    arg_constraints = Normal.arg_constraints
    support = constraints.positive
    loc = delegated("base_dist.loc")
    scale = delegated("base_dist.scale")

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale**2 / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale**2).exp()

    @property
    def variance(self) -> Tensor:
        return (self.scale**2).expm1() * self.mean**2

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc
