"""Norms, statistics, searching and special functions against PyTorch, on awkward inputs too."""

import math
import warnings

import numpy as np
import pytest
import torch

import backlit

inf = math.inf
RANDOM = np.random.default_rng(0).uniform(-2, 2, (4, 5))
INPUTS = {
    "plain": lambda lib: lib.tensor(RANDOM),
    "float32": lambda lib: lib.tensor(RANDOM).float(),
    "transposed": lambda lib: lib.tensor(RANDOM).t(),
    "integers": lambda lib: lib.tensor(RANDOM * 2).long(),
    "scalar": lambda lib: lib.tensor(0.7).double(),
    "empty": lambda lib: lib.zeros(0, 3).double(),
    "special": lambda lib: lib.tensor([[math.nan, inf, -inf, 0], [1, -0.0, 0.5, 2]]).double(),
}

# Each is an expression in the library, `lib`, and an input, `x`.
CALLS = """
x.norm(); x.norm(1, -1); x.norm(inf, 0, True); x.norm(3, (0, -1)); x.norm(0); x.norm(-1, -1)
x.dist(x * x, 1.5); x.renorm(2, 0, 1.5); lib.cdist(x, x * x); lib.cdist(x, x + 1, 1)
x.nansum(); x.nansum(0, True); x.nanmean(-1); x.count_nonzero(0); x.aminmax(dim=-1)
x.cumprod(-1); x.cummax(0); x.cummin(-1); x.logcumsumexp(-1)
x.diff(2, -1, x); lib.trapezoid(x, dx=2); lib.cumulative_trapezoid(x, x * x, dim=0)
lib.gradient(x); x.cov(); x.corrcoef()
x.sort(); x.sort(0, True); x.topk(1); x.median(); x.median(-1); x.nanmedian(); x.nanmedian(-1)
x.quantile(0.3); x.nanquantile(0.5, -1, True); x.detach().mode()
x.detach().unique(return_counts=True); x.detach().unique_consecutive(True, True)
lib.bucketize(x, lib.tensor([-1, 0, 1])); lib.searchsorted(lib.tensor([0, 1]), x, right=True)
lib.isin(x, lib.tensor([0, 1])); lib.isin(2, x); x.detach().histc(4, -1, 2)
x.detach().histogram(3, range=(-1, 2), density=True); x.detach().abs().flatten().bincount()
x.sinc(); x.lgamma(); x.digamma(); x.abs().polygamma(2); x.erfinv(); (x.abs() + 1).mvlgamma(2)
x.logit(); x.logit(0.2); x.xlogy(x + 1); lib.xlogy(2, x); x.logaddexp(x * 2); x.logaddexp2(x)
x.nan_to_num(); x.nan_to_num(1, 2, 3); x.fmax(1 - x); x.fmin(1 - x); x.deg2rad(); x.rad2deg()
x.ldexp(x); x.frexp(); x.float_power(2); x.detach().heaviside(x.detach() + 2); x.i0()
x.gcd(x + 4); x.lcm(x + 4); lib.igamma(lib.tensor(1.5), x); lib.igammac(lib.tensor(1.5), x)
(x + 0).lgamma_(); (x + 0).xlogy_(x); (x + 0).nan_to_num_(); (x + 0).cumprod_(0); (x + 0).logit_()
(x.abs() + 0).polygamma_(1); (x + 0).tril_(); x.triu(1)
lib.special.xlog1py(x, x); lib.special.zeta(2, x.abs())
"""
CALLS = [call.strip() for call in CALLS.replace("\n", ";").split(";") if call.strip()]
CALLS += [
    f"lib.special.{name}(x{', 3' * ('polynomial' in name)})"
    for name in dir(torch.special)
    if "polynomial" in name
    or "bessel" in name
    or name in ("airy_ai", "entr", "erfcx", "i0e", "i1", "i1e", "log_ndtr", "ndtr", "ndtri")
]


# PyTorch's answers at NaN or infinity are accidents here; docs/compatibility.md lists them.
FINITE_ONLY = ("mode(", "polygamma(2", "zeta", "polynomial")
CASES = [
    (call, kind)
    for call in CALLS
    for kind in INPUTS
    if kind != "special" or not any(name in call for name in FINITE_ONLY)
]


def observe(lib, call, kind):
    x = INPUTS[kind](lib)
    x.requires_grad_(x.is_floating_point())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = eval(call, {"lib": lib, "x": x, "inf": inf})
    outputs = list(result) if isinstance(result, tuple) else [result]
    tracked = [out for out in outputs if out.requires_grad]
    facts = [(str(out.dtype), out.requires_grad) for out in outputs]
    if kind == "plain":
        facts += [type(out.grad_fn).__name__ for out in tracked]
    if tracked and kind != "special":
        weights = [lib.arange(1, t.numel() + 1).view(t.shape).to(t.dtype) for t in tracked]
        outputs += lib.autograd.grad(tracked, x, weights, materialize_grads=True)
    return facts, [out.numpy(force=True) for out in outputs]


@pytest.mark.parametrize(("call", "kind"), CASES)
def test_agrees_or_refuses_alike(call, kind):
    try:
        wanted_facts, wanted = observe(torch, call, kind)
    except (RuntimeError, IndexError, TypeError) as refusal:
        with pytest.raises(type(refusal)):
            observe(backlit, call, kind)
        return
    facts, values = observe(backlit, call, kind)
    assert facts == wanted_facts
    tolerance = 2e-4 if kind in ("float32", "integers") else 1e-7
    for ours, theirs in zip(values, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance / 10, strict=True)


@pytest.mark.parametrize("length", [10, 300])
def test_topk_breaks_ties_alike(length):
    values = np.random.default_rng(0).integers(0, 3, (5, length))
    assert backlit.tensor(values).topk(3)[1].tolist() == torch.tensor(values).topk(3)[1].tolist()


def test_the_special_module_has_every_function():
    assert [name for name in torch.special.__all__ if not hasattr(backlit.special, name)] == []
