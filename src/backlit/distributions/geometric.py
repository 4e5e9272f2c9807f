"""The geometric distribution."""

from __future__ import annotations

import backlit
from backlit import Tensor
from backlit.distributions import constraints
from backlit.distributions._families import BinaryOdds, Parameter
from backlit.distributions.distribution import Shape


class Geometric(BinaryOdds):
    """The number of failures before the first success."""

    support = constraints.nonnegative_integer

    def __init__(
        self,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        if self._validate_args and probs is not None and (self.probs._all_members() == 0).any():
            raise ValueError(
                "Expected parameter probs of Geometric to be positive, but found invalid "
                f"values:\n{self.probs}"
            )

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def mode(self) -> Tensor:
        return backlit.zeros_like(self.probs)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        probs = self.probs.detach()
        level = probs.new_empty(self._extended_shape(sample_shape))
        return (level.uniform_(backlit.finfo(probs.dtype).tiny, 1).log() / (-probs).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        # Where nothing failed, a certain success must not give 0 * log(0).
        failing = backlit.where(self._checked(value) == 0, 0, self.probs)
        return value * (-failing).log1p() + self.probs.log()

    def entropy(self) -> Tensor:
        return -self._log_odds_of(1, self.mean)
