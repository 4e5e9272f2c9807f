"""Both modes of differentiation and vmap, through the public functions of linalg and fft."""

import pytest
from linalg.calls import CALLS, inputs_of, results_of
from table.test_derivatives import assert_matches_differences, gradients, project

import backlit
from backlit.testing import assert_close

pytestmark = [
    pytest.mark.parametrize("name", CALLS),
    pytest.mark.parametrize("dtype", ["float64", "complex128"]),
]


def test_reverse_mode_to_second_order(name, dtype):
    def value(given):
        return project(results_of(name, backlit, given), 2)

    inputs = inputs_of(name, backlit, dtype)
    assert_matches_differences(value, inputs)
    assert_matches_differences(lambda given: project(gradients(value, given, True), 3), inputs)


def test_forward_mode_agrees_with_reverse(name, dtype):
    def value(*given):
        return project(results_of(name, backlit, given), 2)

    inputs = inputs_of(name, backlit, dtype)
    directions = tuple(x.detach() for x in inputs_of(name, backlit, dtype, seed=1))
    _, slope = backlit.func.jvp(value, tuple(x.detach() for x in inputs), directions)
    grads = backlit.autograd.grad(value(*inputs), inputs)
    assert_close(
        slope, sum((g.conj() * d).real.sum() for g, d in zip(grads, directions, strict=True))
    )


def test_vmap_of_the_gradient_matches_a_loop(name, dtype):
    gradient = backlit.func.grad(lambda given: project(results_of(name, backlit, given), 2))
    members = [[x.detach() for x in inputs_of(name, backlit, dtype, seed)] for seed in (0, 1)]
    batched = backlit.vmap(gradient)([backlit.stack(xs) for xs in zip(*members, strict=True)])
    for i, member in enumerate(members):
        assert_close([grads[i] for grads in batched], gradient(member))
