"""Products, convolution, pooling, norms and attention against PyTorch.

Each line below runs on both libraries. `R` makes a tensor that requires grad, `N` one that does
not, `I` integers, and `CL` puts the channels last.
"""

import warnings

import numpy as np
import pytest
import torch

import backlit

# Values, strides, node names, gradients and second derivatives agree.
AGREE = """
R(3) @ R(3)
R(2, 3) @ R(3)
R(3) @ R(3, 2)
R(4, 2, 3) @ R(3, 5)
R(4, 2, 3) @ R(3)
R(2, 3) @ R(4, 3, 5)
N(2, 3) @ R(4, 3, 5)
R(3) @ R(4, 3, 5)
N(3) @ R(4, 3, 5)
R(6, 1, 2, 3) @ R(4, 3, 5)
R(1, 2, 3) @ R(4, 3, 5)
R(2, 4, 3).transpose(0, 1) @ N(3, 5)
R(2, 4, 3).transpose(0, 1) @ N(3)
R(0, 2, 3) @ R(3, 5)
I(2, 2, 3) @ I(3, 2)
(R(2, 3) * 1j + R(2, 3)) @ (R(3, 2) * 1j + R(3, 2))
lib.addmm(R(2) * 1j, R(2, 3) * 1j, R(3, 2) + 1j, beta=1j, alpha=2 - 1j)
lib.baddbmm(R(2), R(2, 2, 3), R(2, 3, 2), beta=0.5, alpha=2)
N(2, 2).addmm_(R(2, 3), R(3, 2))
F.linear(R(2, 3), R(4, 3), R(4))
F.linear(R(3), R(4, 3), R(4))
F.linear(R(5, 2, 3), R(4, 3), R(4))
F.linear(R(5, 2, 3), R(4, 3))
F.linear(R(2, 5, 3).transpose(0, 1), R(4, 3), R(4))
F.conv1d(R(2, 4, 9), R(6, 2, 3), R(6), 2, 1, 2, 2)
F.conv2d(R(4, 5, 5), R(6, 4, 3, 3), padding="valid")
F.conv2d(R(2, 4, 5, 5), R(6, 4, 2, 3), padding="same")
F.conv2d(CL(R(2, 4, 5, 5)), R(6, 4, 3, 3), R(6), stride=2)
F.conv2d(R(0, 4, 5, 5), R(6, 4, 3, 3))
F.conv2d(I(1, 2, 4, 4), I(3, 2, 3, 3), I(3))
F.conv3d(R(1, 2, 3, 4, 5), R(3, 2, 2, 2, 2), padding=(1, 0, 1))
F.conv_transpose1d(R(2, 4, 5), R(4, 3, 3), R(6), 1, 1, 2, 2, 3)
F.conv_transpose2d(R(2, 4, 3, 3), R(4, 3, 4, 4), R(3), 2, 1)
F.unfold(R(2, 3, 5, 4), (2, 3), (2, 1), 1, 2)
F.fold(R(2, 12, 9), 4, 2)
F.max_pool1d(R(2, 3, 9), 3, 2, 1, 2, True, True)
F.max_pool2d(CL(R(2, 3, 6, 5)), 2, ceil_mode=True, return_indices=True)
F.max_pool2d(I(3, 6, 5), 3, 2, 1)
F.max_pool3d(R(3, 4, 4, 5), 2)
F.avg_pool1d(R(2, 3, 8), 3, 2, 1, True, False)
F.avg_pool2d(R(2, 3, 6, 5), 3, 2, 1, True)
F.avg_pool2d(I(3, 6, 5), 2)
F.avg_pool3d(R(2, 3, 4, 4, 4), 2, divisor_override=3)
F.adaptive_avg_pool1d(R(2, 3, 7), 3)
F.adaptive_avg_pool2d(R(2, 3, 4, 5), (None, 7))
F.adaptive_avg_pool2d(R(2, 3, 4, 5), 1)
F.adaptive_max_pool2d(R(2, 3, 7, 5), 3, True)
F.adaptive_max_pool3d(R(2, 3, 4, 5), (2, 3, 2))
F.lp_pool2d(R(2, 3, 4, 4), 2, 2)
F.max_unpool2d(*F.max_pool2d(R(2, 3, 5, 4), 2, return_indices=True), 2, output_size=(5, 4))
F.fractional_max_pool2d(R(2, 3, 9, 8), 2, (5, 3), None, True, N(2, 3, 2).sigmoid())
F.fractional_max_pool3d(R(1, 2, 7, 9, 8), 2, None, 0.5, True, N(1, 2, 3).sigmoid())
F.batch_norm(R(4, 3), m := N(3), v := N(3).abs(), R(3), R(3), True, 0.3), m, v
F.batch_norm(CL(R(4, 3, 2, 2)), None, None, training=True)
F.batch_norm(R(4, 3, 2), N(3), N(3).abs(), R(3), R(3))
F.instance_norm(R(2, 3, 4), m := N(3), v := N(3).abs(), R(3), R(3)), m, v
F.layer_norm(R(2, 3, 4), (3, 4), R(3, 4), R(3, 4))
F.layer_norm(R(3, 2).t(), (3,))
F.group_norm(R(2, 4, 3), 2, R(4), R(4))
F.group_norm(CL(R(2, 4, 3, 3)), 2)
F.rms_norm(R(2, 3), (3,), R(3))
F.local_response_norm(R(2, 5, 3, 2), 4, 0.5)
attention(R(2, 4, 3, 8).transpose(1, 2), R(2, 3, 5, 8), R(2, 3, 5, 8), is_causal=True)
attention(R(2, 4, 3, 8), R(2, 2, 5, 8), R(2, 2, 5, 8), N(3, 5) > 0, enable_gqa=True)
attention(N(2, 3, 1, 8), N(2, 3, 70, 8), N(2, 3, 70, 8), N(1, 70) > 0)
attention(R(3, 4, 8), R(3, 5, 8), R(3, 5, 6), N(4, 5), scale=0.3)
attention(R(2, 3, 4, 8), R(1, 5, 8), R(1, 5, 8), R(4, 5))
attention(R(2, 4, 8), R(2, 5, 8), R(2, 5, 8), dropout_p=0.3, is_causal=True)
"""

# The same type of exception.
REFUSE = """
R() @ R(3)
R(3) @ R(4)
R(2, 3) @ R(4)
R(2, 3) @ R(4, 5)
R(2, 2, 3) @ R(2, 4, 5)
R(2, 2, 3) @ R(3, 3, 5)
R(2, 3) @ R(3, 2).float()
I(2, 2).bool() @ I(2, 2).bool()
lib.mm(R(3), R(3, 2))
lib.addmm(R(3), R(2, 3), R(3, 2))
lib.addmm(R(2), R(2, 3), R(3, 2), alpha=1j)
N(2).addmm_(R(2, 3), R(3, 2))
F.conv2d(R(5, 5), R(6, 4, 3, 3))
F.conv2d(R(2, 3, 5, 5), R(6, 4, 3, 3))
F.conv2d(R(2, 4, 2, 2), R(6, 4, 3, 3))
F.conv2d(R(2, 4, 5, 5), R(6, 4, 3))
F.conv2d(R(2, 4, 5, 5), R(6, 4, 3, 3), R(5))
F.conv2d(R(2, 4, 5, 5).float(), R(6, 4, 3, 3))
F.conv2d(R(2, 4, 5, 5), R(6, 4, 3, 3), stride=0)
F.conv2d(R(2, 4, 5, 5), R(6, 4, 3, 3), padding=-1)
F.conv2d(R(2, 4, 5, 5), R(6, 4, 3, 3), padding="full")
F.conv2d(R(2, 4, 5, 5), R(6, 4, 3, 3), stride=2, padding="same")
F.conv2d(R(2, 4, 5, 5), R(5, 2, 3, 3), groups=2)
F.conv2d(N(2, 4, 5, 5).numpy(), R(6, 4, 3, 3))
F.conv_transpose2d(R(2, 4, 5, 5), R(4, 4, 3, 3), output_padding=1)
F.unfold(R(2, 3, 4, 4), 5)
F.fold(R(2, 12, 8), 4, 2)
F.max_pool2d(R(4, 4), 2)
F.max_pool2d(R(1, 4, 4), 5)
F.max_pool2d(R(1, 4, 4), 2, padding=2)
F.max_pool2d(R(1, 4, 4), 2, 0)
F.max_pool2d(R(1, 4, 4), 2.0)
F.avg_pool2d(R(1, 2, 2), 2, divisor_override=0)
F.adaptive_avg_pool2d(R(1, 0, 2), 2)
F.max_unpool2d(R(2, 3, 2, 2), I(2, 3, 2, 2) + 99, 2)
F.max_unpool2d(R(2, 3, 2, 2), I(2, 3, 2, 2), 2, output_size=(9, 9))
F.fractional_max_pool2d(R(2, 3, 6, 6), 2, 6)
F.batch_norm(R(1, 3), None, None, training=True)
F.batch_norm(R(2, 3), None, None)
F.batch_norm(R(2, 3), N(4), N(4))
F.batch_norm(R(2, 3), R(3), N(3))
F.batch_norm(R(2, 3).float(), N(3), N(3))
F.instance_norm(R(2, 3, 1))
F.layer_norm(R(2, 3), (4,))
F.layer_norm(R(2, 3), (3,), R(4))
F.layer_norm(I(2, 3), (3,))
F.group_norm(R(2, 4, 3), 3)
F.rms_norm(R(2, 3), (4,))
attention(R(8), R(5, 8), R(5, 8))
attention(R(4, 8), R(5, 8).float(), R(5, 8))
attention(R(4, 8), R(5, 7), R(5, 8))
attention(R(2, 3, 4, 8), R(2, 3, 5, 8), R(2, 3, 5, 8), I(4, 5))
attention(R(2, 3, 4, 8), R(2, 3, 5, 8), R(2, 3, 5, 8), N(4, 6))
attention(R(2, 4, 4, 8), R(2, 2, 5, 8), R(2, 2, 5, 8))
"""


def run(lib, line):
    """Return the line's tensors, and those of its inputs that require grad."""
    rng, leaves = np.random.default_rng(0), []

    def leaf(*shape):
        leaves.append(lib.tensor(rng.standard_normal(shape), requires_grad=True))
        return leaves[-1]

    names = {
        "lib": lib,
        "F": lib.nn.functional,
        "attention": lib.nn.functional.scaled_dot_product_attention,
        "R": leaf,
        "N": lambda *shape: lib.tensor(rng.standard_normal(shape)),
        "I": lambda *shape: lib.tensor(rng.integers(-9, 9, shape)),
        "CL": lambda images: images.contiguous(memory_format=lib.channels_last),
    }
    lib.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        result = eval(f"({line})", names)
    return (result if isinstance(result, tuple) else (result,)), leaves


def derivatives(lib, out, leaves, order):
    found, outputs = [], [out]
    for _ in range(order):
        loss = sum(
            (t * lib.arange(t.numel()).double().view(t.shape).cos()).abs().pow(3).sum()
            for t in outputs
        )
        outputs = lib.autograd.grad(loss, leaves, create_graph=order > 1, materialize_grads=True)
        found += outputs
    return found


def assert_close(found, expected):
    for got, want in zip(found, expected, strict=True):
        assert (tuple(got.shape), str(got.dtype)) == (tuple(want.shape), str(want.dtype))
        np.testing.assert_allclose(got.numpy(force=True), want.numpy(force=True), 1e-8, 1e-9)


@pytest.mark.parametrize("line", AGREE.strip().splitlines())
def test_agrees(line):
    (found, _), (expected, _) = run(backlit, line), run(torch, line)
    assert_close(found, expected)
    assert found[0].stride() == expected[0].stride()
    assert type(found[0].grad_fn).__name__ == type(expected[0].grad_fn).__name__
    if not expected[0].requires_grad:
        return
    for order in 1, 2:
        ((ours, *_), our_leaves) = run(backlit, line)
        # Only this form of PyTorch's attention has second derivatives.
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            ((theirs, *_), their_leaves) = run(torch, line)
        assert_close(
            derivatives(backlit, ours, our_leaves, order),
            derivatives(torch, theirs, their_leaves, order),
        )


@pytest.mark.parametrize("line", REFUSE.strip().splitlines())
def test_refuses(line):
    with pytest.raises(Exception) as expected:
        run(torch, line)
    with pytest.raises(expected.type):
        run(backlit, line)
