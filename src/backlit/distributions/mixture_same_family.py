"""Mixtures of distributions of one family."""

from __future__ import annotations

from typing import Any, ClassVar

from backlit import Tensor
from backlit.distributions import constraints
from backlit.distributions._families import BuiltIn
from backlit.distributions.categorical import Categorical
from backlit.distributions.distribution import Distribution, Shape


class MixtureSameFamily(BuiltIn):
    """Lets a `Categorical` pick a component from the last batch dimension, then draws from it."""

    arg_constraints: ClassVar[Any] = {}

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(mixture_distribution, Categorical):
            raise ValueError(
                "mixture_distribution must be a Categorical, not "
                f"{type(mixture_distribution).__name__}"
            )
        if not isinstance(component_distribution, Distribution):
            raise ValueError(
                "component_distribution must be a Distribution, not "
                f"{type(component_distribution).__name__}"
            )
        weights, components = (
            tuple(mixture_distribution.logits.shape),
            tuple(component_distribution.batch_shape),
        )
        sizes = zip(weights[::-1], components[::-1], strict=False)
        if weights[-1:] != components[-1:] or any(a != b and 1 not in (a, b) for a, b in sizes):
            raise ValueError(
                f"mixture weights of shape {weights} do not fit components of batch_shape "
                f"{components}"
            )
        self.mixture_distribution = mixture_distribution
        self.component_distribution = component_distribution
        super().__init__(components[:-1], component_distribution.event_shape, validate_args)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return constraints.MixtureSameFamilyConstraint(self.component_distribution.support)

    @property
    def mean(self) -> Tensor:
        return self._average(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        components = self.component_distribution
        offsets = components.mean - self.mean.unsqueeze(self._component_dim)
        return self._average(components.variance + offsets**2)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        choices = self.mixture_distribution.sample(sample_shape)
        draws = self.component_distribution.sample(sample_shape)
        dim = self._component_dim
        # Weights that the batch shares make one choice for all of it.
        shared = [1] * (len(self._batch_shape) - len(self.mixture_distribution.batch_shape))
        choices = choices.reshape(
            (*sample_shape, *shared, *self.mixture_distribution.batch_shape, *[1] * -dim)
        )
        return draws.gather(dim, choices.expand_as(draws.narrow(dim, 0, 1))).squeeze(dim)

    def log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(
            self._checked(value).unsqueeze(self._component_dim)
        )
        return (each + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return self._average(self.component_distribution.cdf(value.unsqueeze(self._component_dim)))

    def __repr__(self) -> str:
        return (
            f"MixtureSameFamily(\n  {self.mixture_distribution},\n  {self.component_distribution})"
        )

    @property
    def _component_dim(self) -> int:
        return -1 - len(self._event_shape)

    def _average(self, per_component: Tensor) -> Tensor:
        weights = self.mixture_distribution.probs
        weights = weights.reshape(*weights.shape, *[1] * len(self._event_shape))
        return (weights * per_component).sum(self._component_dim)

    def _expanded(self, name: str, part: Any, batch_shape: tuple[int, ...]) -> Any:
        if name == "mixture_distribution":  # its batch may have fewer dimensions than this one
            return part.expand(batch_shape)
        return super()._expanded(name, part, batch_shape)
