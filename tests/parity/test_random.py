"""Seeded draws against PyTorch's: the same values, and the generator left in the same state."""

import numpy as np
import pytest
import torch

import backlit

FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = ["bool", "uint8", "int8", "int16", "int32", "int64"]
COMPLEX = ["complex64", "complex128"]
ROUNDING = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 3e-6, "complex64": 3e-6}

LAYOUTS = {
    "0-d": lambda make: make(()),
    "empty": lambda make: make((0, 3)),
    "below a block": lambda make: make((15,)),
    "one block": lambda make: make((16,)),
    "ragged": lambda make: make((3, 7)),
    "long": lambda make: make((1300,)),
    "transposed": lambda make: make((4, 6)).t(),
    "gaps": lambda make: make((5, 3, 8)).permute(2, 0, 1)[::2],
}


def assert_same_draws(draw, tolerance=0.0):
    results = []
    for library in (backlit, torch):
        library.manual_seed(11)
        results.append((draw(library), library.randn(3, dtype=library.float64), library.rand(2)))
    for ours, theirs, allowed in zip(*results, (tolerance, 1e-12, 0), strict=True):
        assert (tuple(ours.shape), str(ours.dtype)) == (tuple(theirs.shape), str(theirs.dtype))
        assert ours.numel() == 0 or ours.stride() == theirs.stride()
        if allowed:
            np.testing.assert_allclose(ours.tolist(), theirs.tolist(), rtol=allowed, atol=allowed)
        else:
            assert ours.tolist() == theirs.tolist()


FILLS = [
    ("uniform_", (), FLOATS + COMPLEX, True),
    ("uniform_", (-3.3, 7.1), FLOATS + COMPLEX, False),
    ("normal_", (0.5, 2), FLOATS + COMPLEX, False),
    ("bernoulli_", (0.3,), FLOATS + INTEGERS, True),
    ("random_", (), FLOATS + INTEGERS, True),
    ("random_", (2,), FLOATS + INTEGERS, True),
    ("random_", (-100, 100), FLOATS + INTEGERS[2:], True),
    ("random_", (-5, None), FLOATS + INTEGERS[2:], True),
    ("random_", (2**28,), ["float64", "int32", "int64"], True),
    ("random_", (-(2**63), None), ["int64"], True),
    ("exponential_", (1.5,), FLOATS, False),
    ("geometric_", (0.2,), FLOATS + INTEGERS[1:], True),
    ("cauchy_", (1, 2), FLOATS, False),
    ("log_normal_", (0.1, 0.5), FLOATS, False),
]


@pytest.mark.parametrize(
    ("method", "args", "dtype", "exact"),
    [(method, args, dtype, exact) for method, args, dtypes, exact in FILLS for dtype in dtypes],
    ids=str,
)
def test_filling_in_place(method, args, dtype, exact):
    for layout in LAYOUTS.values():

        def draw(library, layout=layout):
            target = layout(lambda shape: library.zeros(shape, dtype=getattr(library, dtype)))
            return getattr(target, method)(*args)

        assert_same_draws(draw, 0 if exact else ROUNDING.get(dtype, 1e-11))


def chances(library, *shape, dtype="float32"):
    return library.rand(shape, dtype=getattr(library, dtype))


EXACT = {
    "rand": lambda L: L.rand(3, 4),
    "rand_like": lambda L: L.rand_like(L.ones(3, 4).t(), dtype=L.float64),
    "rand out": lambda L: L.rand(3, out=L.empty(0, dtype=L.float64)),
    "randint": lambda L: L.randint(50, (4, 5)),
    "randint low": lambda L: L.randint(-3, 2**40, size=(9,)),
    "randint keywords": lambda L: L.randint(low=1, high=4, size=(9,), dtype=L.float32),
    "randint_like": lambda L: L.randint_like(L.ones(3, 4).t(), 2, 9),
    "randint_like high": lambda L: L.randint_like(L.ones(7), 9, dtype=L.int32),
    "randperm": lambda L: L.randperm(1000),
    "randperm of none": lambda L: L.randperm(0),
    "randperm floats": lambda L: L.randperm(9, dtype=L.float32),
    "own generator": lambda L: L.randperm(20, generator=L.Generator().manual_seed(-(2**40))),
    "unseeded generator": lambda L: L.rand(5, generator=L.Generator()),
    "bernoulli": lambda L: L.bernoulli(chances(L, 6, 7).t()),
    "bernoulli float64": lambda L: chances(L, 40, dtype="float64").bernoulli(),
    "bernoulli float16": lambda L: chances(L, 40, dtype="float16").bernoulli(),
    "bernoulli p": lambda L: L.bernoulli(L.ones(6, 7).t(), 0.4),
    "bernoulli_ broadcast": lambda L: L.ones(6, 7, dtype=L.bool).t().bernoulli_(chances(L, 6)),
    "multinomial one": lambda L: L.multinomial(chances(L, 9, 500), 1),
    "multinomial one replaced": lambda L: L.multinomial(chances(L, 500), 1, True),
    "multinomial distinct": lambda L: chances(L, 9, 50).t().multinomial(4),
    "multinomial replaced": lambda L: L.multinomial(chances(L, 2, 50000), 2000, True),
    "multinomial float64": lambda L: L.multinomial(chances(L, 30, dtype="float64"), 90, True),
    "poisson": lambda L: L.poisson(chances(L, 40, 50).t() * 30),
    "binomial": lambda L: L.binomial((chances(L, 2000) * 200).floor(), chances(L, 2000)),
}
ROUNDED = {
    "randn": lambda L: L.randn(5, 9),
    "randn complex": lambda L: L.randn(9, dtype=L.complex64),
    "randn_like": lambda L: L.randn_like(L.ones(5, 9).t()),
    "normal size": lambda L: L.normal(1, 2, (5, 9)),
    "normal mean": lambda L: L.normal(chances(L, 5, 9).t(), 2),
    "normal std": lambda L: L.normal(2, chances(L, 7)),
    "normal both": lambda L: L.normal(chances(L, 5, 1), chances(L, 9)),
    "gamma": lambda L: L._standard_gamma(chances(L, 20, 30).t() * 4),
    "dirichlet": lambda L: L._sample_dirichlet(chances(L, 50, 4) * 3),
}


@pytest.mark.parametrize("name", EXACT | ROUNDED)
def test_functions(name):
    assert_same_draws((EXACT | ROUNDED)[name], 3e-6 if name in ROUNDED else 0)


@pytest.mark.filterwarnings("ignore:.*(not uniform|out of bounds)")
def test_integers_beyond_a_floats_precision():
    assert_same_draws(lambda L: L.empty(50).random_(-(2**27) - 7, 2**30 + 77))


@pytest.mark.parametrize("words", [0, 1, 623, 624, 625])
def test_states_pass_between_the_libraries(words):
    ours, theirs = (library.Generator().manual_seed(2**63 + 5) for library in (backlit, torch))
    backlit.rand(words, generator=ours), torch.rand(words, generator=theirs)
    assert ours.get_state().tolist() == theirs.get_state().tolist()

    torch.randn(1, generator=theirs)  # leaves a spare normal value
    ours.set_state(backlit.tensor(theirs.get_state().tolist(), dtype=backlit.uint8))
    assert ours.get_state().tolist() == theirs.get_state().tolist()
    assert backlit.randn(4, generator=ours).tolist() == torch.randn(4, generator=theirs).tolist()


NODES = [
    lambda L, x: x.uniform_(),
    lambda L, x: x.normal_(),
    lambda L, x: x.random_(),
    lambda L, x: x.random_(3),
    lambda L, x: x.random_(1, 3),
    lambda L, x: x.bernoulli_(),
    lambda L, x: x.bernoulli_(x * 1),
    lambda L, x: x.exponential_(),
    lambda L, x: x.geometric_(0.5),
    lambda L, x: x.cauchy_(),
    lambda L, x: x.log_normal_(),
    lambda L, x: x.bernoulli(),
    lambda L, x: L.normal(x, 1),
    lambda L, x: L.normal(1, x),
    lambda L, x: L.normal(x, x),
    lambda L, x: L.poisson(x),
]


@pytest.mark.parametrize("draw", NODES)
def test_nodes_and_their_zero_gradients(draw):
    def run(library):
        leaf = library.full((2,), 0.5, requires_grad=True)
        result = draw(library, leaf * 1)
        result.sum().backward()
        return type(result.grad_fn).__name__, leaf.grad.tolist()

    assert run(backlit) == run(torch)


REFUSED = [
    lambda L: L.rand(2, dtype=L.int64),
    lambda L: L.rand(-1),
    lambda L: L.rand(2, generator=7),
    lambda L: L.randn(2, dtype=L.bool),
    lambda L: L.randint(3, 3, (2,)),
    lambda L: L.randint(3.0, (2,)),
    lambda L: L.randint(300, (2,), dtype=L.uint8),
    lambda L: L.randint(3, (2,), requires_grad=True),
    lambda L: L.randperm(-1),
    lambda L: L.randperm(300, dtype=L.uint8),
    lambda L: L.randperm(3000, dtype=L.float16),
    lambda L: L.ones(2).uniform_(1, 0),
    lambda L: L.ones(2).uniform_(0, float("inf")),
    lambda L: L.ones(1).expand(3).uniform_(),
    lambda L: L.ones(2, requires_grad=True).normal_(),
    lambda L: L.ones(2).normal_(0, -1),
    lambda L: L.ones(2).bernoulli_(1.5),
    lambda L: L.ones(2).bernoulli_(L.ones(3)),
    lambda L: L.ones(2).exponential_(0),
    lambda L: L.ones(2).long().exponential_(),
    lambda L: L.ones(2).geometric_(1),
    lambda L: L.ones(2).cauchy_(0, 0),
    lambda L: L.ones(2).log_normal_(0, 0),
    lambda L: L.bernoulli(L.tensor([2.0])),
    lambda L: L.bernoulli(L.tensor([1])),
    lambda L: L.normal(L.ones(2), -L.ones(2)),
    lambda L: L.poisson(-L.ones(2)),
    lambda L: L.binomial(L.ones(2).long(), L.ones(2)),
    lambda L: L.multinomial(L.ones(3), 0),
    lambda L: L.multinomial(L.ones(3), 4),
    lambda L: L.multinomial(L.zeros(3), 1),
    lambda L: L.multinomial(L.tensor([1, float("nan")]), 2, True),
    lambda L: L.multinomial(L.ones(3).long(), 1),
    lambda L: L.multinomial(L.ones(3, 1, 1), 1),
    lambda L: L.manual_seed(2**64),
    lambda L: L.Generator().manual_seed(1.5),
    lambda L: L.set_rng_state(L.zeros(5056)),
    lambda L: L.set_rng_state(L.zeros(5, dtype=L.uint8)),
    lambda L: L.set_rng_state(L.zeros(5056, dtype=L.uint8)),
]


@pytest.mark.parametrize("call", REFUSED)
def test_refusals_have_pytorchs_type(call):
    with pytest.raises((RuntimeError, TypeError, ValueError)) as theirs:
        call(torch)
    with pytest.raises(theirs.type):
        call(backlit)
