"""Special functions, scans and norms: their accuracy, and their derivatives at awkward points."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.special as sp

import backlit
from backlit import special
from backlit._devices import scans


def exact_sinc(x):
    return sp.sindg(180 * np.fmod(x, 2)) / (np.pi * x)


SIZES = np.geomspace(1e-30, 1e30, 4001)
FRACTIONS = np.concatenate([SIZES[SIZES < 0.5], np.linspace(0.001, 0.999, 4001)])
REALS = np.concatenate([-SIZES, SIZES, np.linspace(-30.001, 30, 4001)])
ACCURATE = {
    "sinc": (exact_sinc, REALS),
    "logit": (sp.logit, FRACTIONS),
    "entr": (sp.entr, np.concatenate([SIZES, FRACTIONS])),
    "gammaln": (sp.gammaln, REALS),
    "ndtr": (sp.ndtr, REALS),
    "erfinv": (sp.erfinv, FRACTIONS),
}


@pytest.mark.parametrize("name", ACCURATE)
def test_float32_is_within_four_units(name):
    reference, points = ACCURATE[name]
    points = points.astype("float32")
    with np.errstate(over="ignore"):
        wanted = reference(points.astype("float64")).astype("float32")
    np.testing.assert_array_max_ulp(
        getattr(special, name)(backlit.tensor(points)).numpy(), wanted, 4
    )


def derivatives(function, at, count):
    x = backlit.tensor(at, dtype=backlit.float64, requires_grad=True)
    values = [function(x)]
    for _ in range(count):
        values += backlit.autograd.grad(values[-1], x, create_graph=True)
    return [value.item() for value in values]


@pytest.mark.parametrize("at", [0, 1e-12])
def test_sinc_is_smooth_at_zero(at):
    wanted = [1, 0, -(math.pi**2) / 3, 0, math.pi**4 / 5]
    assert derivatives(backlit.sinc, at, 4) == pytest.approx(wanted, abs=1e-9)


def test_bessel_functions_are_smooth_at_zero():
    assert derivatives(backlit.i0, 0, 4) == pytest.approx([1, 0, 1 / 2, 0, 3 / 8])


def test_lgamma_has_derivatives_of_any_order():
    wanted = [sp.gammaln(1.5), *sp.polygamma(range(4), 1.5)]
    assert derivatives(backlit.lgamma, 1.5, 4) == pytest.approx(wanted)


def test_cumprod_of_zeros_has_derivatives_of_any_order():
    assert derivatives(lambda x: x.expand(3).cumprod(0).sum(), 0, 3) == [0, 1, 2, 6]


def test_logcumsumexp_neither_overflows_nor_trips_on_masked_scores():
    x = backlit.tensor([-math.inf, -math.inf, 1000, 1000], requires_grad=True)
    sums = x.logcumsumexp(0)
    sums[2:].sum().backward()
    assert sums.tolist() == pytest.approx([-math.inf, -math.inf, 1000, 1000 + math.log(2)])
    assert x.grad.tolist() == pytest.approx([0, 0, 1.5, 0.5], rel=1e-3)


def test_scans_need_no_accumulate_from_other_libraries():
    other = SimpleNamespace(**{**vars(np), "__name__": "other"})
    x = np.random.default_rng(0).random((3, 11))
    np.testing.assert_allclose(scans.logcumsumexp(other, x, 1), np.log(np.exp(x).cumsum(1)))
    np.testing.assert_array_equal(*(scans.record_holders(xp, x, 1, True) for xp in (other, np)))


@pytest.mark.parametrize("order", [0, 0.5, 1, 2, 3, math.inf])
def test_the_norm_of_zeros_has_a_gradient_of_zero(order):
    x = backlit.zeros(3, requires_grad=True)
    x.norm(order).backward()
    assert x.grad.tolist() == [0, 0, 0]


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("dim", [None, 0, 1, (0, 2)])
def test_norms_of_large_inputs(order, dim):
    values = np.random.default_rng(0).standard_normal((70, 3, 700)).astype("float32")
    wanted = (abs(values.astype("float64")) ** order).sum(dim) ** (1 / order)
    np.testing.assert_allclose(backlit.tensor(values).norm(order, dim), wanted, rtol=1e-6)


@pytest.mark.parametrize("rows", [3, 30])
def test_a_point_is_not_pushed_away_from_itself(rows):
    x = backlit.ones(rows, 2, requires_grad=True)
    backlit.cdist(x, x).sum().backward()
    assert not x.grad.any()


def test_a_missing_derivative_is_refused_in_both_modes():
    a, x = backlit.ones(2, requires_grad=True), backlit.ones(2)
    with pytest.raises(NotImplementedError, match="gammainc"):
        special.gammainc(a, x).sum().backward()
    with pytest.raises(NotImplementedError, match="gammainc"):
        backlit.func.jvp(lambda a: special.gammainc(a, x), (x + 1,), (x,))


def test_frexp_and_ldexp_undo_each_other_at_the_ends_of_the_range():
    x = backlit.tensor([5e-324, -1e-310, 0, 3, 1.7e308], dtype=backlit.float64)
    mantissa, exponent = x.frexp()
    assert (mantissa.tolist(), exponent.tolist()) == tuple(a.tolist() for a in np.frexp(x.numpy()))
    assert mantissa.ldexp(exponent).equal(x)


def test_slopes_and_areas_at_uneven_points():
    rng = np.random.default_rng(0)
    y, x = rng.random((2, 6)), rng.random(6).cumsum()
    values, points = backlit.tensor(y), backlit.tensor(x)
    (slopes,) = backlit.gradient(values, spacing=[points], dim=1, edge_order=2)
    np.testing.assert_allclose(slopes, np.gradient(y, x, axis=1, edge_order=2))
    np.testing.assert_allclose(backlit.trapezoid(values, points), np.trapezoid(y, x))


def test_trigamma_is_exact_on_both_sides_of_zero():
    points = [1e-8, 0.5, 1.0, 9.75, 1e6, -0.25, -7.5, -1000.125]
    found = backlit.tensor(points, dtype=backlit.float64).polygamma(1)
    assert found.tolist() == pytest.approx(sp.zeta(2, points).tolist(), rel=1e-13)
    poles = backlit.tensor([0.0, -3.0, math.inf]).polygamma(1)
    assert poles.tolist() == [math.inf, math.inf, 0]
