"""`Function` and `gradcheck`."""

import weakref

import pytest

import backlit
from backlit.autograd import Function, gradcheck, gradgradcheck
from backlit.autograd.function import once_differentiable
from backlit.autograd.gradcheck import GradcheckError


def point(*values, dtype=backlit.float64):
    return backlit.tensor(values, dtype=dtype, requires_grad=True)


def function(forward, backward):
    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Custom", (Function,), members).apply


class ScaledExp(Function):
    @staticmethod
    def forward(x, scale=2.0):
        return (x * scale).exp()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.scale = inputs[1]
        ctx.save_for_backward(output)

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.scale * ctx.saved_tensors[0], None


def test_a_saved_output_serves_higher_orders_and_makes_no_cycle():
    x = point(0.1, 0.7)
    assert gradcheck(ScaledExp.apply, x) and gradgradcheck(lambda x: ScaledExp.apply(x, scale=3), x)
    y = ScaledExp.apply(x)
    assert y.grad_fn.name() == "ScaledExpBackward"
    alive = weakref.ref(y.grad_fn)
    del y
    assert alive() is None


def test_a_dirty_view_rewrites_its_base():
    def forward(ctx, scale, x):
        ctx.mark_dirty(x)
        ctx.save_for_backward(scale, x.clone())
        return x.mul_(scale)

    scale_ = function(forward, lambda ctx, g: (g * ctx.saved_tensors[1], g * ctx.saved_tensors[0]))

    def program(scale, x):
        base = x.clone()
        scale_(scale, base[1:])
        return base

    assert gradcheck(program, (point(3.0), point(1.0, 2.0, 3.0)))


@pytest.mark.parametrize("materialize", [True, False])
def test_an_unused_output_arrives_as_zeros_or_none(materialize):
    seen = []

    def forward(ctx, x):
        ctx.set_materialize_grads(materialize)
        return x * 2, x * 3, "label"

    used, _, label = function(forward, lambda ctx, *g: seen.extend(g))(point(1.0))
    used.sum().backward()
    assert (label, seen) == ("label", [1, 0 if materialize else None, None])


@pytest.mark.parametrize(
    ("backward", "error", "phrase"),
    [
        (lambda ctx, g: g, RuntimeError, "incorrect number of gradients"),
        (lambda ctx, g: (g[:1], None), RuntimeError, "invalid gradient at index 0"),
        (lambda ctx, g: (g, g), RuntimeError, "different than None at position 2"),
        (lambda ctx, g: (1.0, None), RuntimeError, "Variable or None"),
    ],
)
def test_what_backward_returns_is_checked(backward, error, phrase):
    with pytest.raises(error, match=phrase):
        function(lambda ctx, x, n: x * n, backward)(point(1.0, 2.0), 2).sum().backward()


def test_an_input_returned_as_it_is_cannot_be_edited():
    x = point(1.0).clone()
    y = function(lambda ctx, x: x, lambda ctx, g: -g)(x)
    assert y is not x and x.grad_fn.name() == "CloneBackward0"
    with pytest.raises(RuntimeError, match="custom Function"):
        y.add_(1)


def test_once_differentiable_raises_only_for_the_second_derivative():
    x = point(2.0)
    y = function(lambda ctx, x: x * 2, once_differentiable(lambda ctx, g: g * 2))(x)
    (slope,) = backlit.autograd.grad((y * y).sum(), x, create_graph=True)
    assert slope.item() == 16
    with pytest.raises(RuntimeError, match="differentiate twice"):
        slope.backward()


@pytest.mark.parametrize("fast_mode", [False, True])
@pytest.mark.parametrize("dtype", [backlit.float64, backlit.complex128])
def test_gradcheck_tells_right_from_wrong(fast_mode, dtype):
    x = point(0.3, -0.8, dtype=dtype)
    before = x.tolist(), backlit.get_rng_state()
    assert gradcheck(lambda x: x.sin() * x.abs(), x, fast_mode=fast_mode)
    wrong = function(lambda ctx, x: x * 2, lambda ctx, g: g * 3)
    assert not gradcheck(wrong, x, fast_mode=fast_mode, raise_exception=False)
    with pytest.raises(GradcheckError, match="Jacobian mismatch for output 0"):
        gradcheck(wrong, x, fast_mode=fast_mode)
    assert x.tolist() == before[0] and backlit.get_rng_state().equal(before[1])


def test_gradcheck_finds_a_backward_that_does_not_repeat():
    noisy = function(lambda ctx, x: x * 2, lambda ctx, g: g * (2 + 1e-9 * backlit.rand_like(g)))
    with pytest.raises(GradcheckError, match="not reentrant"):
        gradcheck(noisy, point(1.0))
    assert gradcheck(noisy, point(1.0), nondet_tol=1e-6)


def test_arguments_given_by_keyword_get_gradients():
    x = point(1.0)
    function(lambda ctx, x: x * 2, lambda ctx, g: g * 2)(x=x).backward()
    assert x.grad == 2
