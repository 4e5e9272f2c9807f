"""Layers that extend the edges of their input."""

from __future__ import annotations

from backlit import Tensor
from backlit.nn import functional as F
from backlit.nn.common_types import _size_any_t as Size

from .module import Module
from .utils import _ntuple

__all__ = [
    "CircularPad1d", "CircularPad2d", "CircularPad3d",
    "ConstantPad1d", "ConstantPad2d", "ConstantPad3d",
    "ReflectionPad1d", "ReflectionPad2d", "ReflectionPad3d",
    "ReplicationPad1d", "ReplicationPad2d", "ReplicationPad3d",
    "ZeroPad1d", "ZeroPad2d", "ZeroPad3d",
]  # fmt: skip


class _Pad(Module):
    """`padding` is one width for all edges, or (left, right, top, bottom, front, back)."""

    _edges: int
    _mode: str

    def __init__(self, padding: Size) -> None:
        super().__init__()
        self.padding = _ntuple(self._edges)(padding)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode)

    def extra_repr(self) -> str:
        return str(self.padding)


class _ConstantPadNd(_Pad):
    def __init__(self, padding: Size, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, "constant", self.value)

    def extra_repr(self) -> str:
        return f"padding={self.padding}, value={self.value}"


class _ZeroPadNd(_ConstantPadNd):
    extra_repr = _Pad.extra_repr

    def __init__(self, padding: Size) -> None:
        super().__init__(padding, 0.0)


class ConstantPad1d(_ConstantPadNd):
    """Surrounds a sequence with `value`."""

    _edges = 2


class ConstantPad2d(_ConstantPadNd):
    """Surrounds an image with `value`."""

    _edges = 4


class ConstantPad3d(_ConstantPadNd):
    """Surrounds a volume with `value`."""

    _edges = 6


class ZeroPad1d(_ZeroPadNd, ConstantPad1d):
    """Surrounds a sequence with zeros."""


class ZeroPad2d(_ZeroPadNd, ConstantPad2d):
    """Surrounds an image with zeros."""


class ZeroPad3d(_ZeroPadNd, ConstantPad3d):
    """Surrounds a volume with zeros."""


class ReflectionPad1d(_Pad):
    """Extends a sequence by mirroring it about its edge elements."""

    _edges, _mode = 2, "reflect"


class ReflectionPad2d(_Pad):
    """Extends an image by mirroring it about its edge elements."""

    _edges, _mode = 4, "reflect"


class ReflectionPad3d(_Pad):
    """Extends a volume by mirroring it about its edge elements."""

    _edges, _mode = 6, "reflect"


class ReplicationPad1d(_Pad):
    """Extends a sequence by repeating its edge elements."""

    _edges, _mode = 2, "replicate"


class ReplicationPad2d(_Pad):
    """Extends an image by repeating its edge elements."""

    _edges, _mode = 4, "replicate"


class ReplicationPad3d(_Pad):
    """Extends a volume by repeating its edge elements."""

    _edges, _mode = 6, "replicate"


class CircularPad1d(_Pad):
    """Extends a sequence by wrapping it around."""

    _edges, _mode = 2, "circular"


class CircularPad2d(_Pad):
    """Extends an image by wrapping it around."""

    _edges, _mode = 4, "circular"


class CircularPad3d(_Pad):
    """Extends a volume by wrapping it around."""

    _edges, _mode = 6, "circular"
