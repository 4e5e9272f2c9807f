"""The logistic-normal distribution."""

from __future__ import annotations

from backlit.distributions import constraints
from backlit.distributions._families import Parameter, delegated
from backlit.distributions.normal import Normal
from backlit.distributions.transformed_distribution import TransformedDistribution
from backlit.distributions.transforms import StickBreakingTransform


class LogisticNormal(TransformedDistribution):
    """Probability vectors made from normal vectors, one element shorter, by stick breaking."""

    arg_constraints = Normal.arg_constraints
    support = constraints.simplex
    loc = delegated("base_dist.base_dist.loc")
    scale = delegated("base_dist.base_dist.scale")

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        normal = Normal(loc, scale, validate_args)
        super().__init__(
            normal.expand(normal.batch_shape or [1]), StickBreakingTransform(), validate_args
        )
