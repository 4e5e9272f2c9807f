"""The backward pass: what runs, in what order, and what it leaves behind."""

import gc
import signal
import threading
import weakref

import pytest

import backlit
from backlit import _core
from backlit.autograd import Function, grad


def leaf(values):
    return backlit.tensor(values, dtype=backlit.float64, requires_grad=True)


def test_gradients_accumulate_across_calls_and_paths():
    x = leaf(3.0)
    for calls in 1, 2:
        (x * x + x).backward()
        assert x.grad.item() == 7 * calls


def test_grad_leaves_every_grad_alone_and_takes_any_tensor_as_input():
    x = leaf(3.0)
    y = x * 2
    assert [g.item() for g in grad(y**2, (x, y))] == [24, 12]
    assert x.grad is None


def test_only_the_nodes_that_lead_to_the_inputs_run():
    x, other, ran = leaf(1.0), leaf(1.0), []
    side = other.exp()
    side.grad_fn.register_prehook(lambda grads: ran.append("side"))
    (x * side).backward(inputs=[x])
    assert ran == [] and other.grad is None and x.grad == side


def test_unused_inputs():
    x, unused = leaf(1.0), leaf([1.0, 2.0])
    with pytest.raises(RuntimeError, match="not have been used"):
        grad(x * 2, unused)
    assert grad(x * 2, unused, allow_unused=True) == (None,)
    assert grad(x * 2, unused, materialize_grads=True)[0].tolist() == [0, 0]


def test_fifth_derivative():
    x = leaf(2.0)
    y = x**6
    for _ in range(5):
        (y,) = grad(y, x, create_graph=True)
    assert y.item() == 720 * 2


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        (lambda x: (x * 2).backward(), "only for scalar outputs"),
        (lambda x: (x * 2).backward(backlit.ones(3)), "Mismatch in shape"),
        (lambda x: x.detach().sum().backward(), "does not require grad"),
        (lambda x: grad(x.sum(), x.detach()), "does not require grad"),
        (lambda x: x.add_(1), "leaf Variable that requires grad"),
        (lambda x: x[0].add_(1), "view of a leaf"),
        (lambda x: (x * 2).requires_grad_(False), "only change requires_grad flags of leaf"),
        (lambda x: backlit.exp(x, out=backlit.empty(2)), "out=... arguments don't support"),
        (lambda x: x.exp().add_(1).sum().backward(), "modified by an inplace operation"),
        (lambda x: x.long().requires_grad_(), "floating point"),
        (lambda x: setattr(x, "grad", backlit.ones(3).double()), "size"),
    ],
)
def test_refusals(call, phrase):
    with pytest.raises(RuntimeError, match=phrase):
        call(leaf([1.0, 2.0]))


def test_a_second_pass_needs_retain_graph():
    x = leaf(2.0)
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    with pytest.raises(RuntimeError, match="a second time"):
        y.backward()
    assert x.grad.item() == 8


@pytest.mark.parametrize("step", [lambda y, x: y + x, lambda y, x: y * x, lambda y, x: y[...]])
def test_a_million_nodes_go_backward_and_are_freed(step):
    x = y = leaf(1.0)
    for _ in range(1_000_000):
        y = step(y, x)
    y.backward(retain_graph=True)
    assert x.grad.item() in (1, 1_000_001)
    alive = weakref.ref(x)
    del x, y
    assert alive() is None


def test_a_long_chain_of_python_nodes_is_freed():
    class Keep(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.kept = x
            return x + 1

    y = leaf(0.0)
    for _ in range(50_000):
        y = Keep.apply(y)
    alive = weakref.ref(y.grad_fn)
    del y
    assert alive() is None


def test_reading_each_element_allocates_one_gradient():
    x = leaf([1.0] * 5000)
    total = sum(x[i] * i for i in range(len(x)))
    _core.reset_peak_memory()
    before = _core.memory_use()[0]
    total.backward()
    assert _core.memory_use()[1] - before < 1.5 * x.nbytes
    assert x.grad.tolist() == list(range(5000))


def test_backward_inside_backward():
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, incoming):
            inner = ctx.saved_tensors[0].detach().requires_grad_()
            with backlit.enable_grad():
                return grad(inner * inner, inner, incoming)

    x = leaf(3.0)
    (Square.apply(x) * 2).backward()
    assert x.grad.item() == 12


def test_threads_add_into_one_leaf_without_losing_updates():
    x = backlit.ones(300_000, requires_grad=True)

    def work():
        for _ in range(10):
            (x * 2).sum().backward()

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (x.grad == 80).all()


def test_an_interrupt_stops_the_pass_and_leaves_the_library_working(request):
    # A shell's background job starts with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    x = leaf(1.0)
    y = x * 2
    z = y * 3
    z.register_hook(lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        z.backward()
    assert x.grad is None and backlit.is_grad_enabled()
    (x * 5).backward()
    assert x.grad.item() == 5


def test_training_makes_no_garbage():
    model = backlit.nn.Sequential(
        backlit.nn.Linear(3, 4), backlit.nn.Tanh(), backlit.nn.Linear(4, 2)
    )
    optimizer, x = backlit.optim.Adam(model.parameters()), backlit.randn(5, 3)

    def train(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            model(x).softmax(1)[:, 0].exp().sum().backward()
            optimizer.step()
        return _core.memory_use()[0]

    settled = train(3)
    gc.collect()
    gc.disable()
    try:
        assert train(500) <= settled
        assert gc.collect() == 0
    finally:
        gc.enable()


def test_origins_name_the_users_line():
    x = leaf([1.0, 2.0])
    y = backlit.nn.functional.softplus(x)
    with backlit.no_grad():
        cut = y * 2
    later = cut + 1
    first = test_origins_name_the_users_line.__code__.co_firstlineno
    assert (x._origin.file, y._origin.line, y.grad_fn._origin.line) == (
        __file__,
        first + 2,
        first + 2,
    )
    assert (later._origin.reason, later._cut.reason, later._cut.line) == (
        "untracked_inputs",
        "no_grad",
        first + 4,
    )
