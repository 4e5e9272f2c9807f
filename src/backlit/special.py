"""Special functions of each element."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from . import _core
from ._operators.declare import Number, Operand, Tensor, composite
from ._table.expression import ops
from ._table.special import as_floats, evaluate

digamma = psi = _core.function("digamma")
entr = _core.function("entr")
erf = _core.function("erf")
erfc = _core.function("erfc")
erfcx = _core.function("erfcx")
erfinv = _core.function("erfinv")
exp2 = _core.function("exp2")
expit = _core.function("sigmoid")
expm1 = _core.function("expm1")
gammainc = _core.function("igamma")
gammaincc = _core.function("igammac")
gammaln = _core.function("lgamma")
i0 = _core.function("i0")
i0e = _core.function("i0e")
i1 = _core.function("i1")
i1e = _core.function("i1e")
log1p = _core.function("log1p")
log_ndtr = _core.function("log_ndtr")
log_softmax = _core.function("log_softmax")
logit = _core.function("logit")
logsumexp = _core.function("logsumexp")
multigammaln = _core.function("mvlgamma")
ndtri = _core.function("ndtri")
polygamma = _core.function("polygamma")
round = _core.function("round")
sinc = _core.function("sinc")
softmax = _core.function("softmax")
xlog1py = _core.function("xlog1py")
xlogy = _core.function("xlogy")


@composite(namespace="special", grad_fn="MulBackward1")
def ndtr(input: Tensor) -> Tensor:
    """Return the standard normal distribution function."""
    (x,) = as_floats("ndtr", input)
    # The tail magnifies the rounding of the argument, so that is kept in double precision.
    return ((x.double() * -math.sqrt(0.5)).erfc() / 2).to(x.dtype)


@composite(namespace="special", grad_fn="SpecialZetaBackward0")
def zeta(input: Tensor, other: Tensor) -> Tensor:
    """Return Hurwitz's zeta function: the sum of `(k + other) ** -input` over k from zero."""
    return ops._zeta(*as_floats("zeta", input, other))


@composite(namespace="special", name="zeta", grad_fn="SpecialZetaBackward1")
def _zeta_of_number(input: Number, other: Tensor) -> Tensor:
    return ops._zeta(*as_floats("zeta", input, other))


@composite(namespace="special", name="zeta", grad_fn="SpecialZetaBackward2")
def _zeta_at_number(input: Tensor, other: Number) -> Tensor:
    return ops._zeta(*as_floats("zeta", input, other))


# As in PyTorch, the rest have no derivatives.


def _constants(*operands: Any) -> list[Any]:
    return [x.detach() if isinstance(x, Tensor) else x for x in operands]


def _from_library(name: str, known_as: str, what: str) -> Callable[..., Tensor]:
    def body(input: Tensor) -> Tensor:
        return evaluate(known_as, input.detach())

    body.__doc__ = f"Return {what}."
    return composite(namespace="special", name=name)(body)


airy_ai = _from_library("airy_ai", "airy_ai", "the Airy function Ai")
bessel_j0 = _from_library("bessel_j0", "j0", "the Bessel function J0")
bessel_j1 = _from_library("bessel_j1", "j1", "the Bessel function J1")
bessel_y0 = _from_library("bessel_y0", "y0", "the Bessel function Y0")
bessel_y1 = _from_library("bessel_y1", "y1", "the Bessel function Y1")
modified_bessel_i0 = _from_library("modified_bessel_i0", "i0", "the Bessel function I0")
modified_bessel_i1 = _from_library("modified_bessel_i1", "i1", "the Bessel function I1")
modified_bessel_k0 = _from_library("modified_bessel_k0", "k0", "the Bessel function K0")
modified_bessel_k1 = _from_library("modified_bessel_k1", "k1", "the Bessel function K1")
scaled_modified_bessel_k0 = _from_library("scaled_modified_bessel_k0", "k0e", "exp(x) * K0(x)")
scaled_modified_bessel_k1 = _from_library("scaled_modified_bessel_k1", "k1e", "exp(x) * K1(x)")
spherical_bessel_j0 = _from_library("spherical_bessel_j0", "spherical_j0", "sin(x) / x")


def _polynomial(
    name: str, linear: Callable[..., Any], following: Callable[..., Any]
) -> Callable[..., Tensor]:
    """Declare a family by its member of degree one, and the step from degrees k and k - 1."""

    def body(x: Operand, n: Operand) -> Tensor:
        points, degrees = as_floats(name, *_constants(x, n))
        at, degrees = points.double(), degrees.long()
        at = 2 * at - 1 if name.startswith("shifted") else at
        result, previous, current = (degrees == 0).double(), 1, linear(at)
        has_values = degrees.numel() and not degrees.is_meta
        highest = int(degrees._all_members().max()) if has_values else 0
        if highest > 100_000:
            raise RuntimeError(f"{name} takes degrees up to 100,000, but got {highest}")
        for k in range(1, highest + 1):
            result = ops.where(degrees == k, current, result)
            previous, current = current, following(at, k, current, previous)
        return result.to(points.dtype)

    body.__doc__ = f"Evaluate the {name.replace('_', ' ')} of degree `n` at `x`."
    return composite(namespace="special", name=name)(body)


def _chebyshev(kind: str, slope: int, offset: int) -> list[Callable[..., Tensor]]:
    return [
        _polynomial(
            f"{prefix}chebyshev_polynomial_{kind}",
            lambda x: slope * x + offset,
            lambda x, k, p, q: 2 * x * p - q,
        )
        for prefix in ("", "shifted_")
    ]


chebyshev_polynomial_t, shifted_chebyshev_polynomial_t = _chebyshev("t", 1, 0)
chebyshev_polynomial_u, shifted_chebyshev_polynomial_u = _chebyshev("u", 2, 0)
chebyshev_polynomial_v, shifted_chebyshev_polynomial_v = _chebyshev("v", 2, -1)
chebyshev_polynomial_w, shifted_chebyshev_polynomial_w = _chebyshev("w", 2, 1)
hermite_polynomial_h = _polynomial(
    "hermite_polynomial_h", lambda x: 2 * x, lambda x, k, p, q: 2 * (x * p - k * q)
)
hermite_polynomial_he = _polynomial(
    "hermite_polynomial_he", lambda x: x, lambda x, k, p, q: x * p - k * q
)
laguerre_polynomial_l = _polynomial(
    "laguerre_polynomial_l",
    lambda x: 1 - x,
    lambda x, k, p, q: ((2 * k + 1 - x) * p - k * q) / (k + 1),
)
legendre_polynomial_p = _polynomial(
    "legendre_polynomial_p", lambda x: x, lambda x, k, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1)
)
