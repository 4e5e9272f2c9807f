"""Convolution layers, plain and transposed, in one to three dimensions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from backlit import Tensor
from backlit.nn import functional as F
from backlit.nn.common_types import _size_any_t as Size
from backlit.nn.parameter import Parameter

from ._weights import fill_affine, unfilled
from .module import Module, joined, settings
from .utils import _ntuple

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


def _edges(padding: Any, kernel_size: Sequence[int], dilation: Sequence[int]) -> tuple[int, ...]:
    """A convolution's padding as `F.pad` takes it: before and after, last dimension first."""
    if padding == "same":
        totals = [step * (size - 1) for size, step in zip(kernel_size, dilation, strict=True)]
    else:
        totals = [0] * len(kernel_size) if padding == "valid" else [2 * edge for edge in padding]
    return tuple(edge for total in reversed(totals) for edge in (total // 2, total - total // 2))


class _ConvNd(Module):
    """The settings and weights of any convolution. Libraries subclass it, with these arguments."""

    weight: Parameter

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...],
        padding: str | tuple[int, ...],
        dilation: tuple[int, ...],
        transposed: bool,
        output_padding: tuple[int, ...],
        groups: int,
        bias: bool,
        padding_mode: str,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if groups <= 0:
            raise ValueError(f"groups must be a positive integer, not {groups}")
        for name, channels in (("in_channels", in_channels), ("out_channels", out_channels)):
            if channels % groups:
                raise ValueError(f"{name} must be divisible by groups: got {channels} and {groups}")
        if isinstance(padding, str) and padding not in ("same", "valid"):
            raise ValueError(f"Invalid padding string {padding!r}: it can be 'same' or 'valid'")
        if padding == "same" and set(stride) != {1}:
            raise ValueError(f"padding='same' is not supported for strided convolutions: {stride=}")
        if padding_mode not in _PADDING_MODES:
            raise ValueError(f"padding_mode must be one of {_PADDING_MODES}, not {padding_mode!r}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = kernel_size, stride, dilation
        self.padding, self.padding_mode = padding, padding_mode
        self.transposed, self.output_padding = transposed, output_padding
        self._reversed_padding_repeated_twice = _edges(padding, kernel_size, dilation)
        self.weight = unfilled(self._weight_shape(), device, dtype)
        self.register_parameter("bias", unfilled(out_channels, device, dtype, bias))
        self.reset_parameters()

    def _weight_shape(self) -> tuple[int, ...]:
        if self.transposed:
            return self.in_channels, self.out_channels // self.groups, *self.kernel_size
        return self.out_channels, self.in_channels // self.groups, *self.kernel_size

    def reset_parameters(self) -> None:
        """Draw new initial weights."""
        fill_affine(self.weight, self.bias)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * len(self.kernel_size), (1,) * len(self.kernel_size)
        usual = {"padding": zeros, "dilation": ones, "output_padding": zeros, "groups": 1}
        return joined(
            self.in_channels,
            self.out_channels,
            settings(self, "kernel_size", "stride", **usual),
            "bias=False" * (self.bias is None),
            settings(self, padding_mode="zeros"),
        )


class _Conv(_ConvNd):
    _spatial_dims: int
    _convolve: Callable[..., Tensor]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: str | Size = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        each = _ntuple(self._spatial_dims)
        edges = padding if isinstance(padding, str) else each(padding)
        geometry = each(kernel_size), each(stride), edges, each(dilation), False, each(0)
        super().__init__(
            in_channels, out_channels, *geometry, groups, bias, padding_mode, device, dtype
        )

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding: Any = self.padding
        if self.padding_mode != "zeros":
            input = F.pad(input, self._reversed_padding_repeated_twice, self.padding_mode)
            padding = 0
        return self._convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class Conv1d(_Conv):
    """Slides learned filters along (batch, channels, length)."""

    _spatial_dims, _convolve = 1, staticmethod(F.conv1d)


class Conv2d(_Conv):
    """Slides learned filters over (batch, channels, height, width)."""

    _spatial_dims, _convolve = 2, staticmethod(F.conv2d)


class Conv3d(_Conv):
    """Slides learned filters through (batch, channels, depth, height, width)."""

    _spatial_dims, _convolve = 3, staticmethod(F.conv3d)


class _ConvTransposeNd(_ConvNd):
    _spatial_dims: int
    _convolve: Callable[..., Tensor]
    padding: tuple[int, ...]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Size = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if padding_mode != "zeros" or isinstance(padding, str):
            raise ValueError(
                f'Only "zeros" padding mode is supported for {type(self).__name__}, with a number '
                f"as padding; got {padding_mode=} and {padding=}"
            )
        each = _ntuple(self._spatial_dims)
        window = each(kernel_size), each(stride), each(padding), each(dilation)
        geometry = *window, True, each(output_padding)
        super().__init__(
            in_channels, out_channels, *geometry, groups, bias, padding_mode, device, dtype
        )

    def _padding_to_reach(self, input: Tensor, output_size: Sequence[int]) -> list[int]:
        dims = self._spatial_dims
        if len(output_size) not in (dims, input.ndim):
            raise ValueError(
                f"output_size must have {dims} or {input.ndim} elements, not {len(output_size)}"
            )
        extra = []
        for d in range(-dims, 0):
            reach = self.dilation[d] * (self.kernel_size[d] - 1) + 1
            smallest = (input.shape[d] - 1) * self.stride[d] - 2 * self.padding[d] + reach
            if not 0 <= output_size[d] - smallest < self.stride[d]:
                raise ValueError(
                    f"requested an output size of {list(output_size)}, but dim {d} of an input of "
                    f"shape {list(input.shape)} gives {smallest} to {smallest + self.stride[d] - 1}"
                )
            extra.append(output_size[d] - smallest)
        return extra

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """`output_size` picks among the sizes that a strided convolution maps to the input's."""
        extra: Sequence[int] = self.output_padding
        if output_size is not None:
            extra = self._padding_to_reach(input, output_size)
        geometry = self.stride, self.padding, extra, self.groups, self.dilation
        return self._convolve(input, self.weight, self.bias, *geometry)


class ConvTranspose1d(_ConvTransposeNd):
    """The transpose of `Conv1d`: a stride lengthens the sequence."""

    _spatial_dims, _convolve = 1, staticmethod(F.conv_transpose1d)


class ConvTranspose2d(_ConvTransposeNd):
    """The transpose of `Conv2d`: a stride enlarges the image."""

    _spatial_dims, _convolve = 2, staticmethod(F.conv_transpose2d)


class ConvTranspose3d(_ConvTransposeNd):
    """The transpose of `Conv3d`: a stride enlarges the volume."""

    _spatial_dims, _convolve = 3, staticmethod(F.conv_transpose3d)
