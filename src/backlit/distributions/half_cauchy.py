"""The half-Cauchy distribution."""

from __future__ import annotations

from backlit.distributions._families import delegated
from backlit.distributions._folded import Folded
from backlit.distributions.cauchy import Cauchy


class HalfCauchy(Folded):
    """The absolute value of `Cauchy(0, scale)`."""

    _unfolded = Cauchy
    mean = variance = delegated("base_dist.variance")  # all three are infinite
