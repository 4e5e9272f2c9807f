"""Instance normalisation layers."""

from __future__ import annotations

from typing import Any

from backlit import Tensor
from backlit.nn import functional as F

from .batchnorm import _NormBase

__all__ = ["InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d"]


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        unbatched = input.ndim == self._input_dims[0]
        batch = input.unsqueeze(0) if unbatched else input
        if self.affine and batch.shape[1] != self.num_features:
            raise ValueError(
                f"expected input's channels to match num_features ({self.num_features}), "
                f"but it has {batch.shape[1]}"
            )
        state = self.running_mean, self.running_var, self.weight, self.bias
        from_input = self.training or not self.track_running_stats
        output = F.instance_norm(batch, *state, from_input, self.momentum or 0.0, self.eps)
        return output.squeeze(0) if unbatched else output


class InstanceNorm1d(_InstanceNorm):
    """Standardises each channel of each sequence by itself."""

    _input_dims = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """Standardises each channel of each image by itself."""

    _input_dims = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """Standardises each channel of each volume by itself."""

    _input_dims = (4, 5)
