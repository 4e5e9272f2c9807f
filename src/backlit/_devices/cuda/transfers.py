"""Moves bytes between the host and a device, or between two devices."""

from __future__ import annotations

from ..._core import Tensor
from ..._types import CPU
from .context import on, xp


def move_bytes(target: Tensor, source: Tensor) -> None:
    """Copy between dense tensors of one layout, and wait, so that either may then be freed."""
    runtime, size = xp.cuda.runtime, source.numel() * source.element_size()
    to, start = target.data_ptr(), source.data_ptr()
    between_gpus = source.device is not CPU and target.device is not CPU
    if between_gpus:
        with on(source.device):
            xp.cuda.get_current_stream().synchronize()
    with on(source.device if target.device is CPU else target.device):
        stream = xp.cuda.get_current_stream()
        if between_gpus:
            runtime.memcpyPeerAsync(
                to, target.device.index, start, source.device.index, size, stream.ptr
            )
        else:
            down = target.device is CPU
            kind = runtime.memcpyDeviceToHost if down else runtime.memcpyHostToDevice
            runtime.memcpyAsync(to, start, size, kind, stream.ptr)
        stream.synchronize()
