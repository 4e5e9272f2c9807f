"""Hooks around a module's forward and backward passes."""

import pytest

import backlit
from backlit import nn
from backlit.nn.modules import module as every_module


class Affine(nn.Module):
    def forward(self, x, factor=2, shift=0):
        return x * factor + shift


def test_forward_hooks_replace_arguments_and_outputs_until_removed():
    layer = Affine()
    before = layer.register_forward_pre_hook(lambda module, args: args[0] + 1)
    with layer.register_forward_hook(lambda module, args, output: -output):
        assert layer(1) == -4
    before.remove()
    assert layer(1) == 2


def test_hooks_can_see_keywords():
    layer = Affine()
    layer.register_forward_pre_hook(lambda _, a, k: (a, {**k, "shift": 5}), with_kwargs=True)
    layer.register_forward_hook(lambda _, a, k, output: (output, k), with_kwargs=True)
    assert layer(1, factor=3) == (8, {"factor": 3, "shift": 5})


def test_global_hooks_run_first_and_prepended_ones_next():
    layer, order = Affine(), []
    layer.register_forward_hook(lambda *_: order.append("first added"))
    layer.register_forward_hook(lambda *_: order.append("prepended"), prepend=True)
    with every_module.register_module_forward_hook(lambda *_: order.append("global")):
        layer(1)
    assert order == ["global", "prepended", "first added"]


def test_only_always_called_hooks_outlive_an_error():
    layer, seen = Affine(), []
    layer.register_forward_hook(lambda *_: seen.append("plain"))
    layer.register_forward_hook(lambda _, args, output: seen.append(output), always_call=True)
    with pytest.raises(TypeError):
        layer(None)
    assert seen == [None]


def test_backward_hooks_see_and_replace_gradients():
    layer, seen = Affine(), []

    def negate(module, grad_input, grad_output):
        seen.append((grad_input[0].item(), grad_input[1], grad_output[0].item()))
        return -grad_input[0], None

    layer.register_full_backward_pre_hook(lambda module, grads: (grads[0] * 10,))
    layer.register_full_backward_hook(negate)
    x = backlit.tensor(1.0, requires_grad=True)
    layer(x, 3).backward()
    assert (seen, x.grad.item()) == ([(30, None, 10)], -30)


def test_a_backward_hook_runs_when_no_input_needs_a_gradient():
    layer, seen = nn.Linear(2, 1), []
    layer.register_full_backward_hook(lambda _, *grads: seen.append(grads))
    layer(backlit.ones(2)).backward()
    [(grad_input, grad_output)] = seen
    assert (grad_input, grad_output[0].tolist()) == ((None,), [1])


def test_the_older_backward_hook_sees_the_last_operation():
    layer, seen = nn.Tanh(), []
    layer.register_backward_hook(
        lambda _, grad_input, grad_output: seen.append(grad_input[0].item())
    )
    layer(backlit.zeros((), requires_grad=True)).backward()
    assert seen == [1]
    with pytest.raises(RuntimeError, match="Cannot use both"):
        layer.register_full_backward_hook(print)


def test_a_registration_hook_can_swap_the_member():
    with every_module.register_module_module_registration_hook(lambda *_: nn.Identity()):
        assert type(nn.Sequential(nn.ReLU())[0]) is nn.Identity
