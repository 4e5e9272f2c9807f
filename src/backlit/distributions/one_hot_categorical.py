"""The categorical distribution, with one-hot vectors for values."""

from __future__ import annotations

from backlit import Tensor
from backlit.distributions import constraints
from backlit.distributions._counts import CategoryCounts
from backlit.distributions._families import delegated
from backlit.distributions.distribution import Shape


class OneHotCategorical(CategoryCounts):
    """A vector of zeros with a 1 at an index drawn according to `probs` or `logits`."""

    support = constraints.one_hot
    has_enumerate_support = True
    mean = delegated("probs")

    @property
    def mode(self) -> Tensor:
        return self._counted(self._categorical.mode.unsqueeze(-1))

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._counted(self._categorical.sample(sample_shape).unsqueeze(-1))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._categorical.log_prob(self._checked(value).argmax(-1))

    def entropy(self) -> Tensor:
        return self._categorical.entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        indices = self._categorical.enumerate_support(expand=False)
        return self._enumerated(self._counted(indices.unsqueeze(-1)), expand)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """A `OneHotCategorical` whose `rsample` passes its gradient straight on to `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())
