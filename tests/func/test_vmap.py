"""What `vmap` does beyond matching a loop: real batches, randomness, views and refusals."""

import threading

import pytest

import backlit
from backlit import func, vmap
from backlit._operators.interception import intercepting
from backlit.nn import functional as F


def primitives_run(body):
    seen = []

    def note(op, args):
        seen.append((op.name, [tuple(a.shape) for a in args if isinstance(a, backlit.Tensor)]))
        return op(*args)

    with intercepting(note):
        body()
    return seen


def test_a_shared_factor_folds_the_batch_into_one_product():
    batch, shared = backlit.ones(5, 3, 3), backlit.ones(3, 3)
    for function in (lambda x: x @ shared), (lambda x: shared @ x):
        seen = primitives_run(lambda function=function: vmap(function)(batch))
        assert [call for call in seen if "mm" in call[0]] == [("mm", [(15, 3), (3, 3)])]


def test_per_sample_gradients_take_as_many_operators_for_any_batch():
    def loss(parameters, image, label):
        table, filters = parameters
        features = F.max_pool2d(F.conv2d(table[image], filters), 2).flatten()
        return F.cross_entropy(F.layer_norm(features, features.shape), label)

    def count(size):
        parameters = backlit.ones(7), backlit.ones(2, 1, 2, 2)
        images, labels = backlit.ones(size, 1, 5, 5).long(), backlit.ones(size).long()
        gradients = vmap(func.grad(loss), (None, 0, 0))
        return len(primitives_run(lambda: gradients(parameters, images, labels)))

    assert count(2) == count(9)


def test_edits_through_views_reach_the_argument():
    x = backlit.zeros(3, 2, 2)
    vmap(lambda m, v: m.t()[1].add_(v), (2, 0))(x, backlit.tensor([1.0, 2.0]))
    assert x[:, 1].tolist() == [[1, 2]] * 3
    assert x[:, 0].tolist() == [[0, 0]] * 3


def test_a_number_may_be_assigned_through_a_batched_mask():
    def clip(row):
        row = row.clone()
        row[row < 0] = 0.0
        return row

    assert vmap(clip)(backlit.tensor([[1.0, -1], [-2, 3]])).tolist() == [[1, 0], [0, 3]]


def test_memory_format_applies_to_each_member():
    def convert(images):
        images = images.contiguous(memory_format=backlit.channels_last)
        assert images.is_contiguous(memory_format=backlit.channels_last)
        return images

    x = backlit.arange(96.0).view(2, 2, 3, 4, 2)
    assert vmap(convert)(x).equal(x)


DRAWS = {
    "rand": lambda x: backlit.rand(20),
    "randn_like": backlit.randn_like,
    "randint": lambda x: backlit.randint(1000, (20,)),
    "randperm": lambda x: backlit.randperm(20),
    "normal_": lambda x: x.clone().normal_(),
    "exponential_": lambda x: x.clone().exponential_(),
    "dropout": F.dropout,
    "dropout of a shared tensor": lambda x: F.dropout(backlit.ones(40)),
    "bernoulli": lambda x: backlit.full((40,), 0.5).bernoulli(),
    "normal": lambda x: backlit.normal(backlit.zeros(20), 1.0),
    "poisson": lambda x: backlit.poisson(backlit.full((20,), 9.0)),
    "multinomial": lambda x: backlit.ones(50).multinomial(20),
    "multinomial with replacement": lambda x: backlit.ones(2, 50).multinomial(20, True),
}


@pytest.mark.parametrize("name", DRAWS)
def test_randomness(name):
    draw, x = DRAWS[name], backlit.ones(3, 40)
    backlit.manual_seed(0)
    with pytest.raises(RuntimeError, match="randomness error mode"):
        vmap(draw)(x)
    for chunk_size in None, 2:
        same = vmap(draw, randomness="same", chunk_size=chunk_size)(x)
        different = vmap(draw, randomness="different", chunk_size=chunk_size)(x)
        assert same.shape == different.shape == (3, *draw(x[0]).shape)
        assert same[0].equal(same[1]) and same[0].equal(same[2])
        assert not different[0].equal(different[1]) and not different[0].equal(different[2])


def test_each_level_has_its_own_randomness():
    inner = vmap(backlit.rand_like, randomness="same")
    drawn = vmap(inner, randomness="different")(backlit.ones(2, 2, 9))
    assert drawn[0, 0].equal(drawn[0, 1]) and not drawn[0, 0].equal(drawn[1, 0])


def test_autocast_works_on_either_side():
    def product(x):
        return x @ x

    x, autocast = backlit.ones(3, 2, 2), backlit.autocast("cpu", backlit.bfloat16)
    assert autocast(vmap(product))(x).dtype == vmap(autocast(product))(x).dtype == backlit.bfloat16


def test_a_batched_tensor_prints_its_batch():
    shown = []
    vmap(lambda x: shown.append(repr(x)) or x)(backlit.ones(2))
    assert shown == ["BatchedTensor(value=tensor([1., 1.]))"]


def test_another_thread_cannot_use_a_batched_tensor():
    errors = []

    def use(x):
        with pytest.raises(RuntimeError, match="another thread") as caught:
            x + 1
        errors.append(caught.value)

    def body(x):
        thread = threading.Thread(target=use, args=(x,))
        thread.start()
        thread.join()
        return x

    vmap(body)(backlit.ones(2))
    assert len(errors) == 1


def test_checks_on_values_look_at_the_whole_batch():
    def log_density(scale):
        return backlit.distributions.Normal(0.0, scale).log_prob(scale)

    scales = backlit.tensor([1.0, 2.0])
    assert vmap(func.grad(log_density))(scales).allclose(-1 / scales)
    with pytest.raises(ValueError, match="scale"):
        vmap(log_density)(scales - 1)
