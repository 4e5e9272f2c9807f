"""Pruning: which elements each method masks, and how methods follow one another."""

import pytest

import backlit
from backlit import nn
from backlit.nn.utils import prune


def layer(weight=((1.0, -6.0, 3.0), (-4.0, 5.0, 2.0))):
    made = nn.Linear(3, 2, bias=False)
    made.weight.data = backlit.tensor(weight)
    return made


def test_pruned_elements_stay_zero_and_removal_keeps_the_parameter():
    linear = layer()
    parameter = linear.weight
    prune.l1_unstructured(linear, "weight", 0.5)
    assert list(linear.state_dict()) == ["weight_orig", "weight_mask"]
    linear(backlit.ones(3)).sum().backward()
    backlit.optim.SGD(linear.parameters(), lr=1).step()
    assert linear(backlit.eye(3)).T.tolist() == [[0, -7, 0], [-5, 4, 0]]
    assert prune.is_pruned(linear)
    prune.remove(linear, "weight")
    assert linear.weight is parameter
    assert parameter.tolist() == [[0, -7, 0], [-5, 4, 0]]
    assert not prune.is_pruned(linear)


def test_a_later_method_sees_only_what_is_left():
    linear = prune.ln_structured(layer(), "weight", 1, n=1, dim=1)
    gone = linear.weight_mask.sum(0) == 0
    assert gone.sum() == 1
    assert not gone[1]
    prune.random_structured(linear, "weight", 1, dim=-1)
    prune.random_unstructured(linear, "weight", 0.5)
    assert linear.weight_mask.sum() == 1
    (hook,) = linear._forward_pre_hooks.values()
    assert [type(method).__name__ for method in hook] == [
        "LnStructured",
        "RandomStructured",
        "RandomUnstructured",
    ]


def test_global_pruning_compares_across_layers():
    small, large = layer(), layer([[2.5, 9, 9], [9, 9, 9]])
    prune.global_unstructured(
        [(small, "weight"), (large, "weight")], prune.L1Unstructured, amount=3
    )
    assert small.weight_mask.tolist() == [[0, 1, 1], [1, 1, 0]]
    assert large.weight_mask.tolist() == [[0, 1, 1], [1, 1, 1]]


@pytest.mark.parametrize("amount", [-1, 1.5, 7])
def test_a_bad_amount_leaves_the_layer_as_it_was(amount):
    linear = layer()
    with pytest.raises(ValueError, match="amount"):
        prune.l1_unstructured(linear, "weight", amount)
    assert list(linear.state_dict()) == ["weight"]
