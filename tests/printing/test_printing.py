"""How tensors print."""

import math

import pytest

import backlit


@pytest.fixture(autouse=True)
def _default_options():
    yield
    backlit.set_printoptions(profile="default")


@pytest.mark.parametrize(
    ("values", "text"),
    [
        (3, "tensor(3)"),
        ([], "tensor([])"),
        ([True, False], "tensor([ True, False])"),
        ([1.0, -20.0], "tensor([  1., -20.])"),
        ([0.5, math.nan], "tensor([0.5000,    nan])"),
        ([1e-5, 1.0], "tensor([1.0000e-05, 1.0000e+00])"),
        ([1 + 2j, -1.5 - 30j], "tensor([ 1.0000+2.j, -1.5000-30.j])"),
        ([[[1]], [[2]]], "tensor([[[1]],\n\n        [[2]]])"),
    ],
)
def test_notation_follows_the_values(values, text):
    assert repr(backlit.tensor(values)) == text


def test_notes_say_what_the_values_do_not():
    leaf = backlit.ones(1, requires_grad=True)
    assert repr(leaf) == "tensor([1.], requires_grad=True)"
    assert repr(leaf * 2) == "tensor([2.], grad_fn=<MulBackward0>)"
    assert repr(backlit.empty(0, 3)) == "tensor([], size=(0, 3))"
    assert repr(backlit.empty(2, device="meta")) == "tensor(..., device='meta', size=(2,))"


def test_a_huge_tensor_is_summarised_without_being_read():
    huge = backlit.tensor([7]).expand(10**15)
    assert repr(huge) == "tensor([7, 7, 7,  ..., 7, 7, 7])"


def test_options_override_their_profile():
    backlit.set_printoptions(profile="short", linewidth=24)
    assert repr(backlit.tensor([0.5, 1.5, 2.5])) == "tensor([0.50, 1.50,\n        2.50])"
    with pytest.raises(ValueError, match="'tiny'"):
        backlit.set_printoptions(profile="tiny")
