"""The half-normal distribution."""

from __future__ import annotations

import math

from backlit import Tensor
from backlit.distributions._folded import Folded
from backlit.distributions.normal import Normal


class HalfNormal(Folded):
    """The absolute value of `Normal(0, scale)`."""

    _unfolded = Normal

    @property
    def mean(self) -> Tensor:
        return math.sqrt(2 / math.pi) * self.scale

    @property
    def variance(self) -> Tensor:
        return (1 - 2 / math.pi) * self.scale**2
