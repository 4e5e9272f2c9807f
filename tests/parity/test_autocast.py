"""Under autocast on the CPU, layers and losses give PyTorch's dtypes, and nearly its values."""

import numpy as np
import pytest
import torch

import backlit

PROGRAMS = {
    "linear": lambda nn, F, x: nn.Linear(4, 4)(x),
    "matmul": lambda nn, F, x: x @ x.bfloat16().mT,
    "mixed-linear": lambda nn, F, x: nn.Linear(4, 4)(x.bfloat16().mT),
    "conv-norm": lambda nn, F, x: nn.BatchNorm1d(2)(nn.Conv1d(4, 2, 3)(x.bfloat16())),
    "layer-norm": lambda nn, F, x: nn.LayerNorm(4)(nn.Linear(4, 4)(x)),
    "residual": lambda nn, F, x: x + F.gelu(nn.Linear(4, 4)(x)),
    "attention": lambda nn, F, x: F.scaled_dot_product_attention(x, x, x.bfloat16()),
    "encoder": lambda nn, F, x: nn.TransformerEncoderLayer(4, 2, 8, 0.0)(x),
    "prelu": lambda nn, F, x: nn.PReLU()(x.bfloat16()),
    "softmax": lambda nn, F, x: x.bfloat16().softmax(-1),
    "cross-entropy": lambda nn, F, x: F.cross_entropy(x.bfloat16(), x.argmax(1)),
    "mse": lambda nn, F, x: F.mse_loss(x.bfloat16(), x.bfloat16().mT),
    "l1": lambda nn, F, x: F.l1_loss(x.bfloat16(), x.mT),
    "huber": lambda nn, F, x: F.huber_loss(x.bfloat16(), x.mT),
    "logits": lambda nn, F, x: F.binary_cross_entropy_with_logits(x.bfloat16(), x.sigmoid()),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_dtype_values_and_gradient(name):
    def run(lib):
        lib.manual_seed(0)
        x = lib.randn(3, 4, 4, requires_grad=True)
        with lib.autocast("cpu"):
            out = PROGRAMS[name](lib.nn, lib.nn.functional, x)
        (out * lib.rand(out.shape)).sum().backward()
        return str(out.dtype), out.tolist(), x.grad.tolist()

    ours, theirs = run(backlit), run(torch)
    assert ours[0] == theirs[0]
    np.testing.assert_allclose(ours[1], theirs[1], rtol=0.03, atol=0.03)
    np.testing.assert_allclose(ours[2], theirs[2], rtol=0.03, atol=0.03)
