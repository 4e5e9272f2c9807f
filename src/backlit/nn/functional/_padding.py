"""Extend, or crop, the edges of a tensor."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from backlit._operators.declare import Ints, Number, composite, one_node

import backlit
from backlit import Tensor

__all__ = ["pad"]


def _edges(input: Tensor, pad: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Each padded dimension, with the widths before and after it."""
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise RuntimeError(
            "Padding length must be divisible by 2 and at most twice the number of dimensions, "
            f"but got {list(pad)} for shape {list(input.shape)}"
        )
    for i, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True)):
        if input.shape[-1 - i] + before + after < 0:
            raise RuntimeError(f"padding {list(pad)} crops more than shape {list(input.shape)} has")
        yield -1 - i, before, after


def _cropped(input: Tensor, dim: int, before: int, after: int) -> Tensor:
    if before >= 0 and after >= 0:
        return input
    return input.narrow(dim, max(-before, 0), input.shape[dim] + min(before, 0) + min(after, 0))


@composite(grad_fn="ConstantPadNdBackward0", namespace="nn.functional")
def constant_pad_nd(input: Tensor, pad: Ints, value: Number = 0) -> Tensor:
    """`pad` in its constant mode."""
    output, copied = input, False
    for dim, before, after in _edges(input, pad):
        output = _cropped(output, dim, before, after)
        if before > 0 or after > 0:
            shape = list(output.shape)
            shape[dim] = max(before, after)
            filler = output.new_full((), value).expand(shape)
            first, last = (filler.narrow(dim, 0, max(width, 0)) for width in (before, after))
            output, copied = backlit.cat([first, output, last], dim), True
    return output if copied else output.clone()


def _extend(input: Tensor, pad: Sequence[int], mode: str) -> Tensor:
    """Pad with elements of the input itself."""
    for dim, before, after in _edges(input, pad):
        if mode == "circular":
            input = _cropped(input, dim, before, after)
            before, after = max(before, 0), max(after, 0)
        size = input.shape[dim]
        widest = {"reflect": size - 1, "circular": size}.get(mode)
        if size == 0 or (widest is not None and max(before, after) > widest):
            raise RuntimeError(
                f"Padding size should be less than the input's: {mode} mode cannot add "
                f"({before}, {after}) to dimension {input.ndim + dim} of shape {list(input.shape)}"
            )
        places = backlit.arange(-before, size + after, device=input.device)
        if mode == "reflect":
            places = size - 1 - (size - 1 - places.abs()).abs()
        else:
            places = places % size if mode == "circular" else places.clamp(0, size - 1)
        input = input.index_select(dim, places)
    return input


_NODES = {
    "reflect": "ReflectionPad{}DBackward0",
    "replicate": "ReplicationPad{}DBackward0",
    "circular": "CopySlices",
}


def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Add `pad[0]` and `pad[1]` elements around the last dimension, the next two around the one
    before it, and so on. A negative width crops.

    `mode` is "constant", which fills with `value`, or "reflect", "replicate" or "circular".
    """
    if mode == "constant":
        return constant_pad_nd(input, pad, 0 if value is None else value)
    dims = len(pad) // 2
    if mode not in _NODES:
        raise NotImplementedError(f"Unrecognised padding mode {mode!r}; the others are {[*_NODES]}")
    if value:
        raise RuntimeError(
            f'Padding mode "{mode}" doesn\'t take in value argument, but got {value}'
        )
    if not 1 <= dims <= 3 or input.ndim - dims not in (1, 2):
        raise NotImplementedError(
            f"{mode} mode pads the last 1 to 3 dimensions of ([batch,] channels, ...), "
            f"but got padding {list(pad)} for shape {list(input.shape)}"
        )
    return one_node(_NODES[mode].format(dims), _extend, input, pad, mode)
