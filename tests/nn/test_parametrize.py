"""Tensors that are computed from the tensors that are trained."""

import copy
import pickle

import pytest

import backlit
from backlit import nn
from backlit.nn.utils import parametrizations, parametrize


class Doubled(nn.Module):
    def forward(self, x):
        return 2 * x

    def right_inverse(self, x):
        return x / 2


def close(a, b):
    return (a - b).abs().max() < 1e-4


def test_the_same_parameter_is_trained_before_during_and_after():
    layer = nn.Linear(1, 1)
    weight = nn.init.ones_(layer.weight)
    parametrize.register_parametrization(layer, "weight", Doubled())
    assert layer.parametrizations.weight.original is weight
    assert (layer.weight.item(), weight.item()) == (1, 0.5)
    layer.weight = backlit.full((1, 1), 6.0)
    layer(backlit.ones(1)).backward()
    assert (weight.item(), weight.grad.item()) == (3, 2)
    parametrize.remove_parametrizations(layer, "weight")
    assert (type(layer), layer.weight is weight, weight.item()) == (nn.Linear, True, 6)


def test_parametrizations_compose_and_copies_stay_apart():
    layer = nn.Linear(1, 1)
    nn.init.ones_(layer.weight)
    for name in ("weight", "weight", "bias"):
        parametrize.register_parametrization(layer, name, Doubled())
    parametrize.remove_parametrizations(copy.deepcopy(layer), "weight")
    assert layer.weight.item() == 2
    with pytest.raises(RuntimeError, match="state_dict"):
        pickle.dumps(layer)


def test_caching_computes_once():
    layer = parametrize.register_parametrization(nn.Linear(1, 1), "weight", Doubled())
    with parametrize.cached():
        assert layer.weight is layer.weight
    assert layer.weight is not layer.weight


def test_a_change_of_shape_is_refused():
    layer = nn.Linear(2, 2)
    with pytest.raises(ValueError, match="may not change the shape"):
        parametrize.register_parametrization(layer, "weight", nn.Flatten(0))
    assert not parametrize.is_parametrized(layer)


def test_weight_norm_keeps_the_weight_and_reads_the_older_keys():
    old = nn.utils.weight_norm(nn.Linear(3, 2))
    new = parametrizations.weight_norm(nn.Linear(3, 2))
    new.load_state_dict(old.state_dict())
    assert close(new.weight, old.weight_v)
    assert close(nn.utils.remove_weight_norm(old).weight, new.weight)
    assert list(old.state_dict()) == ["bias", "weight"]


@pytest.mark.parametrize("normalised", [parametrizations.spectral_norm, nn.utils.spectral_norm])
def test_spectral_norm_finds_the_largest_singular_value(normalised):
    layer = nn.Linear(2, 2, bias=False)
    layer.weight.data = backlit.tensor([[4.0, 0.0], [0.0, 1.0]])
    normalised(layer, n_power_iterations=5)
    first, second = layer(backlit.ones(2)), layer(backlit.ones(2))
    (first + second).sum().backward()
    assert close(second, backlit.tensor([1, 0.25]))


def test_a_recurrent_weight_can_be_parametrized():
    layer, x = nn.GRU(2, 3), backlit.ones(4, 2)
    before = layer(x)[0]
    assert close(parametrizations.weight_norm(layer, "weight_hh_l0")(x)[0], before)
