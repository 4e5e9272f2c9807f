"""The inverse gamma distribution."""

from __future__ import annotations

from backlit import Tensor
from backlit.distributions import constraints
from backlit.distributions._families import Parameter, delegated
from backlit.distributions.gamma import Gamma
from backlit.distributions.transformed_distribution import TransformedDistribution
from backlit.distributions.transforms import PowerTransform


class InverseGamma(TransformedDistribution):
    """The reciprocal of `Gamma(concentration, rate)`."""

    arg_constraints = Gamma.arg_constraints
    support = constraints.positive
    concentration = delegated("base_dist.concentration")
    rate = delegated("base_dist.rate")

    def __init__(
        self, concentration: Parameter, rate: Parameter, validate_args: bool | None = None
    ) -> None:
        gamma = Gamma(concentration, rate, validate_args)
        super().__init__(gamma, PowerTransform(gamma.rate.new_full((), -1)), validate_args)

    @property
    def mean(self) -> Tensor:
        return self.rate / (self.concentration - 1).clamp(min=0)

    @property
    def mode(self) -> Tensor:
        return self.rate / (self.concentration + 1)

    @property
    def variance(self) -> Tensor:
        return self.mean**2 / (self.concentration - 2).clamp(min=0)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + 2 * (self.rate.log() - self.concentration.digamma())
