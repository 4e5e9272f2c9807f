"""Under `compile`, a group of pointwise operators is one kernel."""

import pytest
from devices.sweeps import fused_step, group_kernels

import backlit


def test_forward_and_backward_are_one_kernel_each():
    labels = [kernel.label for kernel in group_kernels()]
    assert labels.count("group") == 2 and not any("tanh" in label for label in labels)


@pytest.mark.parametrize("mode", ["default", "replay"])
def test_values_are_the_cpus(mode):
    compiled = backlit.compile(fused_step, mode=mode)
    for _ in range(4):
        x, y = backlit.randn(2, 40_000)
        for got, wanted in zip(compiled(x.cuda(), y.cuda()), fused_step(x, y), strict=True):
            backlit.testing.assert_close(got.cpu(), wanted)
