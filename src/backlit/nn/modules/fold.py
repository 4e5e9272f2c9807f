"""Layers that cut an image into sliding patches, and sum patches back into an image."""

from __future__ import annotations

from backlit import Tensor
from backlit.nn import functional as F
from backlit.nn.common_types import _size_any_t as Size

from .module import Module

__all__ = ["Fold", "Unfold"]


class _Patches(Module):
    _printed_settings: tuple[str, ...] = ("kernel_size", "dilation", "padding", "stride")

    def __init__(
        self, kernel_size: Size, dilation: Size = 1, padding: Size = 0, stride: Size = 1
    ) -> None:
        super().__init__()
        self.kernel_size, self.dilation = kernel_size, dilation
        self.padding, self.stride = padding, stride


class Unfold(_Patches):
    """Lays each patch of an image out as a column."""

    def forward(self, input: Tensor) -> Tensor:
        return F.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(_Patches):
    """Sums columns of patches into an image of `output_size`: the transpose of `Unfold`."""

    _printed_settings = ("output_size", *_Patches._printed_settings)

    def __init__(
        self,
        output_size: Size,
        kernel_size: Size,
        dilation: Size = 1,
        padding: Size = 0,
        stride: Size = 1,
    ) -> None:
        super().__init__(kernel_size, dilation, padding, stride)
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.dilation, self.padding, self.stride
        return F.fold(input, self.output_size, *window)
