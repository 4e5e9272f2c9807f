"""Switches and older names that programs use around their real work."""

import sys

import backlit
from backlit.autograd.function import InplaceFunction
from backlit.utils import checkpoint


def test_kernel_switches_change_no_result():
    cuda, x = backlit.backends.cuda, backlit.randn(1, 2, 3, 4)
    attend = backlit.nn.functional.scaled_dot_product_attention
    expected = attend(x, x, x)
    cuda.enable_flash_sdp(False)
    try:
        assert (cuda.flash_sdp_enabled(), cuda.math_sdp_enabled()) == (False, True)
        with cuda.sdp_kernel(enable_math=False), backlit.backends.cudnn.flags(enabled=False):
            backlit._dynamo.mark_dynamic(x, 0)
            assert backlit.equal(backlit.compiler.allow_in_graph(attend)(x, x, x), expected)
    finally:
        cuda.enable_flash_sdp(True)


def test_the_cpu_has_a_device_module():
    cpu = backlit.get_device_module(backlit.ones(1).device)
    with cpu.amp.autocast():
        assert backlit.is_autocast_cpu_enabled()
        assert (backlit.eye(2) @ backlit.eye(2)).dtype is backlit.get_autocast_cpu_dtype()


def test_a_function_in_the_old_style():
    class Square(InplaceFunction):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return 2 * ctx.saved_variables[0] * grad

    x = backlit.tensor(3.0, requires_grad=True)
    Square.apply(x).backward()
    assert x.grad == 6


def test_the_helpers_of_reversible_layers():
    x = backlit.ones(1, requires_grad=True) * 2
    leaf, number = checkpoint.detach_variable((x, 1))
    assert (leaf.is_leaf, leaf.requires_grad, number) == (True, True, 1)
    assert checkpoint.get_device_states(x, [x]) == ([], [])


def test_the_size_of_a_storage_counts_its_bytes():
    assert 4000 < sys.getsizeof(backlit.ones(1000).untyped_storage()) < 4200


def test_the_build_describes_itself():
    assert backlit.version.__version__ in backlit.__config__.show()
    assert str(backlit.get_num_threads()) in backlit.__config__.parallel_info()


def test_the_class_of_reduction_names():
    kinds = backlit.distributed.ReduceOp
    assert isinstance(kinds.SUM, kinds.RedOpType)
