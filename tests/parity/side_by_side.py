"""Run one seeded program under backlit and under PyTorch, and compare all that it returns."""

import warnings

import numpy as np
import torch

import backlit


def plain(value):
    """`value` with every tensor as its dtype, whether it is tracked, and its numbers."""
    if isinstance(value, (torch.Tensor, backlit.Tensor)):
        dtype = str(value.dtype).rpartition(".")[2]
        return dtype, value.requires_grad, value.detach().numpy().copy()
    if isinstance(value, dict):
        return [(key, plain(item)) for key, item in value.items()]
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    return value


def assert_same(got, want, tolerance):
    if isinstance(want, np.ndarray):
        assert got.shape == want.shape
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
    elif isinstance(want, (list, tuple)):
        assert len(got) == len(want)
        for ours, theirs in zip(got, want, strict=True):
            assert_same(ours, theirs, tolerance)
    else:
        assert got == want


def assert_agree(program, tolerance=1e-4):
    """`program(lib)` must give the same in both libraries, and use up as many random numbers."""
    results = []
    for lib in (backlit, torch):
        lib.manual_seed(0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            results.append(plain((program(lib), lib.rand(1))))
    assert_same(*results, tolerance)


def tensors_in(value):
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [] if value is None else [value]


def with_gradients(lib, outputs, leaves):
    """The outputs, and the gradient of a random projection of them for each leaf."""
    tracked = [output for output in tensors_in(outputs) if output.requires_grad]
    loss = sum((output * lib.rand(output.shape)).sum() for output in tracked)
    leaves = [leaf for leaf in leaves if leaf.requires_grad]
    return outputs, lib.autograd.grad(loss, leaves, allow_unused=True)
