"""Every entry's reverse rule, to second order, against finite differences."""

import numpy as np
import pytest
from table.samples import CASES, substituted, tracked_arguments

import backlit
from backlit._table.entry import TABLE

STEP = 1e-6
DIFFERENTIABLE = [
    c for c in CASES if c.entry.derivatives or c.entry.composite or c.entry.definition
]
COMPLEX = [
    c for c in CASES if c.entry.derivatives and c.entry.forward and "complex" in c.entry.categories
]


def noise(like, rng):
    values = rng.standard_normal(like.shape)
    if like.is_complex():
        values = values + 1j * rng.standard_normal(like.shape)
    return backlit.tensor(np.asarray(values), dtype=like.dtype)


def project(tensors, seed):
    """One real number that depends on every element."""
    rng = np.random.default_rng(seed)
    floats = [t for t in tensors if t.is_floating_point() or t.is_complex()]
    return sum(
        ((t.conj() * noise(t, rng)).real.sum() for t in floats), backlit.tensor(0.0).double()
    )


def gradients(function, inputs, create_graph):
    total = function(inputs)
    if not total.requires_grad:
        return [backlit.zeros_like(x) for x in inputs]
    return backlit.autograd.grad(total, inputs, create_graph=create_graph, materialize_grads=True)


def assert_matches_differences(function, inputs, create_graph=False):
    """Along a random direction for each input, since that exposes any wrong element."""
    rng = np.random.default_rng(1)
    for position, grad in enumerate(gradients(function, inputs, create_graph)):
        direction = noise(grad, rng)

        def moved(step, position=position, direction=direction):
            there = [x.detach().clone() for x in inputs]
            there[position] += step * direction
            return function([x.requires_grad_() for x in there]).item()

        slope = (grad.conj() * direction).real.sum().item()
        assert slope == pytest.approx((moved(STEP) - moved(-STEP)) / (2 * STEP), rel=1e-5, abs=1e-6)


def check(case, dtype):
    args, keywords, _ = case.build(dtype=dtype)
    inputs = tracked_arguments(args, keywords)
    if not inputs:
        assert not any(out.requires_grad for out in case.run(args, keywords))
        return
    count = case.entry.differentiable_outputs

    def value(given):
        outputs = case.run(*substituted(args, keywords, inputs, given))
        return project(outputs if count < 0 else outputs[:count], 2)

    assert_matches_differences(value, inputs)
    assert_matches_differences(value, inputs, create_graph=True)
    assert_matches_differences(lambda given: project(gradients(value, given, True), 3), inputs)


@pytest.mark.parametrize("case", DIFFERENTIABLE, ids=str)
def test_real(case):
    check(case, "float64")


@pytest.mark.parametrize("case", COMPLEX, ids=str)
def test_complex(case):
    check(case, "complex128")


def test_every_entry_with_a_derivative_has_samples():
    sampled = {case.entry.key for case in CASES}
    assert [key for key, entry in TABLE.items() if entry.derivatives and key not in sampled] == []
