"""Resize sequences, images and volumes, one dimension at a time."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import backlit
from backlit import Tensor

from . import _pooling
from ._one_node import one_node

__all__ = ["interpolate", "upsample", "upsample_bilinear", "upsample_nearest"]

Taps = Iterator[tuple[Tensor, Tensor]]  # source indices, with their weights


def _triangle(distance: Tensor) -> Tensor:
    return (1 - distance).clamp(min=0)


def cubic(distance: Tensor, slope: float = -0.75) -> Tensor:
    """Keys's cubic convolution kernel, whose derivative at a distance of one is `slope`."""
    near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    far = slope * (((distance - 5) * distance + 8) * distance - 4)
    return backlit.where(distance <= 1, near, far) * (distance < 2)


class _Mode(NamedTuple):
    node: str
    dims: int | None  # the number of spatial dimensions that it is for
    radius: int = 0  # of its kernel, in source pixels
    kernel: Callable[[Tensor], Tensor] | None = None
    smoothing_kernel: Callable[[Tensor], Tensor] | None = None


_MODES = {
    "nearest": _Mode("Nearest", None),
    "nearest-exact": _Mode("NearestExact", None),
    "area": _Mode("", None),
    "linear": _Mode("Linear", 1, 1, _triangle),
    "bilinear": _Mode("Bilinear", 2, 1, _triangle, _triangle),
    "trilinear": _Mode("Trilinear", 3, 1, _triangle),
    "bicubic": _Mode("Bicubic", 2, 2, cubic, lambda distance: cubic(distance, -0.5)),
}


def _interpolating_taps(mode: _Mode, centres: Tensor, size: int) -> Taps:
    assert mode.kernel is not None
    if mode.radius == 1:
        centres = centres.clamp(min=0)
    base = centres.floor()
    for offset in range(1 - mode.radius, 1 + mode.radius):
        yield (
            (base + offset).clamp(0, size - 1).long(),
            mode.kernel((centres - base - offset).abs()),
        )


def _smoothing_taps(mode: _Mode, centres: Tensor, size: int, step: float) -> Taps:
    """The kernel stretched over the whole of each step, and renormalised at the edges."""
    assert mode.smoothing_kernel is not None
    stretch = max(step, 1.0)
    reach = math.ceil(mode.radius * stretch)
    sources = centres.floor() + backlit.arange(1 - reach, 1 + reach, device=centres.device)[:, None]
    weights = mode.smoothing_kernel((sources - centres).abs() / stretch)
    weights = weights * ((sources >= 0) & (sources < size))
    return zip(sources.clamp(0, size - 1).long(), weights / weights.sum(0), strict=True)


def _resize(
    input: Tensor,
    sizes: Sequence[int],
    scales: Sequence[float | None],
    name: str,
    align_corners: bool,
    antialias: bool,
) -> Tensor:
    mode = _MODES[name]
    real = backlit.float64 if input.dtype == backlit.float64 else backlit.float32
    output = input if mode.kernel is None else input.to(real)
    passes = list(zip(range(-len(sizes), 0), sizes, scales, strict=True))
    # The last dimension is the slowest to pick from, so it goes when the tensor is smallest.
    if math.prod(sizes) > math.prod(input.shape[2:]):
        passes.reverse()
    for dim, new, scale in passes:
        old = input.shape[dim]
        if new == old and (mode.radius < 2 or antialias):  # whatever the scale, as in PyTorch
            continue
        if align_corners:
            step = (old - 1) / (new - 1) if new > 1 else 0.0
        else:
            step = 1 / scale if scale else old / new
        places = backlit.arange(new, dtype=real, device=input.device)
        if mode.kernel is None:
            places = (places if name == "nearest" else places + 0.5) * step
            output = output.index_select(dim, places.float().long().clamp(max=old - 1))
            continue
        centres = places * step if align_corners and not antialias else (places + 0.5) * step - 0.5
        if antialias:
            taps = _smoothing_taps(mode, centres, old, step)
        else:
            taps = _interpolating_taps(mode, centres, old)
        along = [-1] + [1] * (-1 - dim)
        first, *rest = (output.index_select(dim, at) * weight.view(along) for at, weight in taps)
        output = sum(rest, first)
    if input.dtype == backlit.uint8 and mode.kernel is not None:
        output = (output + 0.5).clamp(0, 255)
    return input.clone() if output is input else output.to(input.dtype)


def _for_each(name: str, value: Any, input: Tensor) -> list[Any]:
    values = list(value) if isinstance(value, Sequence) else [value] * (input.ndim - 2)
    if len(values) != input.ndim - 2:
        raise ValueError(
            f"{name}={values} needs the same number of spatial dimensions as the input, whose "
            f"(batch, channels, ...) is {list(input.shape)}"
        )
    return values


def _check_mode(input: Tensor, name: str, align_corners: bool | None, antialias: bool) -> None:
    if name not in _MODES:
        raise NotImplementedError(f"interpolate has no mode {name!r}; it has {', '.join(_MODES)}")
    mode = _MODES[name]
    if align_corners is not None and mode.kernel is None:
        raise ValueError(
            f"align_corners option can only be set with the interpolating modes, not {name!r}"
        )
    if antialias and (mode.smoothing_kernel is None or input.ndim != 4):
        raise ValueError(
            "Anti-alias option is restricted to bilinear and bicubic modes on 4-D tensors, "
            f"but got {name!r} and shape {list(input.shape)}"
        )
    if input.ndim - 2 not in ([mode.dims] if mode.dims else [1, 2, 3]):
        needed = f"{mode.dims + 2}D" if mode.dims else "3D to 5D"
        raise NotImplementedError(f"Got {input.ndim}D input, but {name} mode needs {needed} input")
    if mode.kernel is not None and not (input.is_floating_point() or input.dtype == backlit.uint8):
        raise NotImplementedError(f"{name} interpolation is not implemented for {input.dtype}")


def interpolate(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the dimensions after (batch, channels) to `size`, or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear" or "bicubic".
    `align_corners` lines up the centres of the corner pixels, rather than their outer edges.
    `recompute_scale_factor` samples at the ratio of the rounded sizes, and `antialias` smooths
    while shrinking.
    """
    _check_mode(input, mode, align_corners, antialias)
    if (size is None) == (scale_factor is None):
        raise ValueError(
            f"only one of size or scale_factor should be defined, but got {size} and {scale_factor}"
        )
    scales = _for_each("scale_factor", scale_factor, input)
    if size is None:
        sizes = [math.floor(n * scale) for n, scale in zip(input.shape[2:], scales, strict=True)]
    elif recompute_scale_factor:
        raise ValueError("recompute_scale_factor is not meaningful with an explicit size")
    else:
        sizes = list(map(operator.index, _for_each("size", size, input)))
    if min(*sizes, *input.shape[2:]) <= 0:
        raise RuntimeError(
            f"Input and output sizes should be greater than 0, but got {list(input.shape[2:])} "
            f"and {sizes}"
        )
    if mode == "area":
        return getattr(_pooling, f"adaptive_avg_pool{len(sizes)}d")(input, sizes)
    if recompute_scale_factor:
        scales = [None] * len(sizes)
    node = f"Upsample{_MODES[mode].node}{len(sizes)}D{'Aa' * antialias}Backward0"
    return one_node(node, _resize, input, sizes, scales, mode, bool(align_corners), antialias)


upsample = interpolate  # its old name


def upsample_nearest(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    """The old name of `interpolate` in "nearest" mode."""
    return interpolate(input, size, scale_factor)


def upsample_bilinear(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    """The old name of `interpolate` in "bilinear" mode with `align_corners`."""
    return interpolate(input, size, scale_factor, "bilinear", align_corners=True)
