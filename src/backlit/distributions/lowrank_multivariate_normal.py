"""The multivariate normal distribution with a low-rank plus diagonal covariance."""

from __future__ import annotations

from typing import Any, ClassVar

import backlit
from backlit import Tensor
from backlit.distributions import constraints
from backlit.distributions._formulas import HALF_LOG_TWO_PI
from backlit.distributions.distribution import Shape
from backlit.distributions.multivariate_normal import (
    _applied,
    _Gaussian,
    _half_log_determinant,
    _squared_lengths,
)
from backlit.distributions.utils import lazy_property


class LowRankMultivariateNormal(_Gaussian):
    """Normal vectors around `loc` with covariance `cov_factor @ cov_factor.mT + diag(cov_diag)`.

    Sampling, density and entropy never build that matrix: by Woodbury's identity they need only
    one whose side is the rank.
    """

    arg_constraints: ClassVar[Any] = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }

    def __init__(
        self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None
    ) -> None:
        if loc.dim() < 1 or not loc.shape[-1:] == cov_factor.shape[-2:-1] == cov_diag.shape[-1:]:
            raise ValueError(
                "loc, cov_factor and cov_diag must have shapes (..., n), (..., n, rank) and "
                "(..., n), "
                f"not {tuple(loc.shape)}, {tuple(cov_factor.shape)} and {tuple(cov_diag.shape)}"
            )
        try:
            batch_shape = backlit.broadcast_shapes(
                loc.shape[:-1], cov_factor.shape[:-2], cov_diag.shape[:-1]
            )
        except RuntimeError as error:
            raise ValueError(
                f"the batches of loc, cov_factor and cov_diag differ: {error}"
            ) from None
        self.loc, self.cov_diag = (
            loc.expand((*batch_shape, -1)),
            cov_diag.expand((*batch_shape, -1)),
        )
        self.cov_factor = cov_factor.expand((*batch_shape, -1, -1))
        super().__init__(batch_shape, loc.shape[-1:], validate_args)
        self._projection = cov_factor.mT / cov_diag.unsqueeze(-2)
        identity = backlit.eye(cov_factor.shape[-1], dtype=loc.dtype, device=loc.device)
        self._small_factor = backlit.linalg.cholesky(identity + self._projection @ cov_factor)

    @lazy_property
    def _factor(self) -> Tensor:
        return backlit.linalg.cholesky(
            self.cov_factor @ self.cov_factor.mT + self.cov_diag.diag_embed()
        )

    @property
    def variance(self) -> Tensor:
        return (self.cov_factor**2).sum(-1) + self.cov_diag

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        common = self.loc.new_empty((*shape[:-1], self.cov_factor.shape[-1])).normal_()
        separate = self.loc.new_empty(shape).normal_()
        return self.loc + _applied(self.cov_factor, common) + self.cov_diag.sqrt() * separate

    def _squared_distance(self, offsets: Tensor) -> Tensor:
        explained = _squared_lengths(self._small_factor, _applied(self._projection, offsets))
        return (offsets**2 / self.cov_diag).sum(-1) - explained

    def _log_volume(self) -> Tensor:
        diagonal = (self.cov_diag.log() / 2 + HALF_LOG_TWO_PI).sum(-1)
        return diagonal + _half_log_determinant(self._small_factor)
