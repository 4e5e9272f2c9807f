"""`finfo` and `iinfo`: the range and precision of each dtype."""

from __future__ import annotations

import math
from typing import Any

from .. import _core
from .._types import MISSING_DTYPES, bfloat16, bool_, dtype, float16, float32, float64, int64

# The bits after the binary point, and the largest exponent.
_FORMATS = {float16: (10, 15), bfloat16: (7, 127), float32: (23, 127), float64: (52, 1023)}
# No tensor has these, but libraries read their limits as they are imported.
_E4M3, _E5M2 = MISSING_DTYPES["float8_e4m3fn"], MISSING_DTYPES["float8_e5m2"]
_FORMATS |= {_E4M3: (3, 7), _E5M2: (2, 15)}


class _Limits:
    _shown: tuple[str, ...]

    def __init__(self, kind: dtype) -> None:
        self.dtype, self.bits = kind.name, 8 * kind.itemsize

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Limits) and other.dtype == self.dtype

    def __repr__(self) -> str:
        numbers = ", ".join(f"{name}={getattr(self, name):g}" for name in self._shown)
        return f"{type(self).__name__}({numbers}, dtype={self.dtype})"


class finfo(_Limits):
    """The limits of a floating-point dtype, or of a complex one's parts."""

    _shown = ("resolution", "min", "max", "eps", "smallest_normal", "tiny")

    def __init__(self, type: Any = None) -> None:
        kind = _core.get_default_dtype() if type is None else float64 if type is float else type
        if not isinstance(kind, dtype) or kind.to_real() not in _FORMATS:
            raise TypeError(f"finfo() requires a floating point input type, not {kind}: use iinfo")
        super().__init__(kind.to_real())
        fraction_bits, exponent = _FORMATS[kind.to_real()]
        self.eps = 2.0**-fraction_bits
        # The first of the 8-bit formats has no infinity, and uses its exponent for numbers.
        self.max = 448.0 if kind is _E4M3 else (2 - self.eps) * 2.0**exponent
        self.min = -self.max
        self.tiny = self.smallest_normal = 2.0 ** (1 - exponent)
        self.resolution = 10.0 ** math.ceil(math.log10(self.eps))


class iinfo(_Limits):
    """The limits of an integer dtype."""

    _shown = ("min", "max")

    def __init__(self, type: Any) -> None:
        kind = int64 if type is int else type
        if not isinstance(kind, dtype) or kind is bool_ or kind.to_real().is_floating_point:
            raise TypeError(f"iinfo() requires an integer input type, not {kind}")
        super().__init__(kind)
        self.min = -(2 ** (self.bits - 1)) if kind.is_signed else 0
        self.max = self.min + 2**self.bits - 1
