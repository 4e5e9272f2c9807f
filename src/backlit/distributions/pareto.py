"""The Pareto distribution."""

from __future__ import annotations

from typing import Any, ClassVar

from backlit import Tensor
from backlit.distributions import constraints
from backlit.distributions._families import Parameter, delegated
from backlit.distributions.exponential import Exponential
from backlit.distributions.transformed_distribution import TransformedDistribution
from backlit.distributions.transforms import AffineTransform, ExpTransform, Transform
from backlit.distributions.utils import broadcast_all


class Pareto(TransformedDistribution):
    """Values from `scale` up, with a tail that falls as the power `alpha`."""

    arg_constraints: ClassVar[Any] = {"alpha": constraints.positive, "scale": constraints.positive}

    def __init__(
        self, scale: Parameter, alpha: Parameter, validate_args: bool | None = None
    ) -> None:
        self.scale, self.alpha = broadcast_all(scale, alpha)
        steps: list[Transform] = [ExpTransform(), AffineTransform(0, self.scale)]
        super().__init__(Exponential(self.alpha, validate_args=False), steps, validate_args)

    mode = delegated("scale")

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.greater_than_eq(self.scale)

    @property
    def mean(self) -> Tensor:
        return self.scale * self.alpha / (self.alpha - 1).clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean**2 / (self.alpha * (self.alpha - 2).clamp(min=0))

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 / self.alpha + 1
