"""Lending a tensor's memory to NumPy, and to other libraries through DLPack or CUDA's interface."""

from __future__ import annotations

from typing import Any

from .. import _core
from .._devices.backends import host_copy
from .._types import CPU
from . import hooks
from .conversion import DLPACK_CPU, DLPACK_CUDA, entered, gpu_exchange, host_backend
from .declare import Tensor, attribute, composite, method


@method
def numpy(self: Tensor, *, force: bool = False) -> Any:
    """Return an array that shares this tensor's memory; `force` detaches and moves it first."""
    if self.requires_grad and _core.get_grad_enabled() and not force:
        message = (
            "Can't call numpy() on Tensor that requires grad. If no gradient is wanted, use "
            "tensor.detach().numpy() instead."
        )
        raise RuntimeError(hooks.diagnose("tracked_to_numpy", message, self))
    if self.device is not CPU and not force:
        raise TypeError(
            f"can't convert {self.device} device type tensor to numpy. Use Tensor.cpu() to copy "
            "the tensor to host memory first."
        )
    _core.tell("exported", self)
    while self.device is not CPU or self._payload is not None:
        self = host_copy(self)
    _core.mark_shared(self)
    return host_backend().as_array(self)


@method
def __array__(self: Tensor, dtype: Any = None, copy: bool | None = None) -> Any:
    return host_backend().np.array(self.numpy(), dtype=dtype, copy=copy)


@method
def __array_wrap__(
    self: Tensor, array: Any, context: Any = None, return_scalar: bool = False
) -> Any:
    return entered(host_backend().from_array(array, True), None, None, False, False)


@method
def __dlpack__(self: Tensor, **options: Any) -> Any:
    if self.requires_grad:
        raise BufferError("Can't export tensors that require gradient, use tensor.detach()")
    if self.is_cuda:
        return gpu_exchange().to_dlpack(self, options)
    return self.numpy().__dlpack__(**options)


@method
def __dlpack_device__(self: Tensor) -> tuple[int, int]:
    return (DLPACK_CUDA, self.get_device()) if self.is_cuda else (DLPACK_CPU, 0)


@attribute
def __cuda_array_interface__(self: Tensor) -> dict[str, Any]:
    """Where a GPU tensor's elements are, for CuPy, Numba and others."""
    if not self.is_cuda:
        raise AttributeError(f"a tensor on {self.device} has no __cuda_array_interface__")
    if self.requires_grad:
        raise RuntimeError(
            "Can't get __cuda_array_interface__ on Variable that requires grad. Use "
            "tensor.detach(); no gradient will flow back through what the other library computes."
        )
    return gpu_exchange().interface_of(self)


@composite(method=False)
def to_dlpack(tensor: Tensor) -> Any:
    """Return a DLPack capsule over a tensor's memory."""
    return tensor.detach().__dlpack__()


Tensor.__array_priority__ = 1000
