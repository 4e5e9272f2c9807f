"""Every kernel compiles with NVRTC for two generations of GPU. That needs no driver."""

import os

import pytest
from devices.sweeps import group_kernels, other_kernels, packed_kernels, pointwise_kernels

from backlit._devices.cuda import launch
from backlit._devices.cuda.source import module_source

if not os.environ.get("BACKLIT_NEEDS_CUPY"):
    pytest.importorskip("cupy")


def compile_for(architecture, kernels):
    from cupy.cuda import nvrtc

    program = nvrtc.createProgram(module_source(kernels), "kernels.cu", [], [])
    try:
        nvrtc.compileProgram(program, [*launch.OPTIONS, f"-arch={architecture}"])
        return nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program)[:4000])
    finally:
        nvrtc.destroyProgram(program)


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize(
    "collect", [pointwise_kernels, other_kernels, group_kernels, packed_kernels]
)
def test_compiles(collect, architecture):
    kernels = collect()
    binary = compile_for(architecture, kernels)
    assert kernels and all(kernel.name.encode() in binary for kernel in kernels)
