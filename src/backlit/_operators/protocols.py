"""How a tensor behaves as a Python object, and the simple facts it tells about itself."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

from .. import _core
from .._types import strided
from .declare import Tensor, attribute, composite, method


@method
def __repr__(self: Tensor) -> str:
    from .printing import tensor_repr

    return tensor_repr(self)


@method
def __format__(self: Tensor, spec: str) -> str:
    if self.ndim == 0 and self.device.type != "meta" and (spec or type(self) is Tensor):
        return format(self.item(), spec)
    return object.__format__(self, spec)


@method
def __iter__(self: Tensor) -> Iterator[Tensor]:
    if self.ndim == 0:
        raise TypeError("iteration over a 0-d tensor")
    return iter(self.unbind(0))


@method
def __reversed__(self: Tensor) -> Tensor:
    return self.flip(0) if self.ndim else self


@method
def __contains__(self: Tensor, element: Any) -> bool:
    matches = self == element
    if not isinstance(matches, Tensor):
        raise RuntimeError(f"Tensor.__contains__ needs a Tensor or a number, not {type(element)}")
    return bool(matches.any())


@method
def __complex__(self: Tensor) -> complex:
    return complex(self.item())


@method
def __deepcopy__(self: Tensor, memo: dict[Any, Any]) -> Tensor:
    if not self.is_leaf:
        raise RuntimeError(
            "Only Tensors created explicitly by the user (graph leaves) support the deepcopy "
            f"protocol, and this one was computed by {self.grad_fn.name()}. detach() it first."
        )
    # Tensors that share a storage share its copy.
    storages = memo.setdefault("backlit storages", {})
    if self._storage_id not in storages:
        memory = _core.storage_bytes(self)
        storages[self._storage_id] = memory, memory.clone()
    layout = self.shape, self.stride(), self.storage_offset(), self.dtype
    values = _core.function("_reinterpret")(storages[self._storage_id][1], *layout)
    twin = memo[id(self)] = Tensor._make_subclass(type(self), values, self.requires_grad)
    twin.grad = copy.deepcopy(self.grad, memo)
    twin.__dict__.update(copy.deepcopy(self.__dict__, memo))
    return twin


@attribute
def layout(self: Tensor) -> Any:
    """How the elements are stored: always `strided`."""
    return strided


@attribute
def itemsize(self: Tensor) -> int:
    """The number of bytes in one element."""
    return self.element_size()


@attribute
def nbytes(self: Tensor) -> int:
    """The number of bytes in all the elements."""
    return self.numel() * self.element_size()


for _kind in "cpu", "cuda", "meta", "mps", "xpu":
    setattr(
        Tensor,
        f"is_{_kind}",
        property(
            lambda self, kind=_kind: self.device.type == kind, doc=f"Whether it is on {_kind}."
        ),
    )
for _name, _value in (
    *((f"is_{form}", False) for form in ("sparse", "sparse_csr", "quantized", "nested", "mkldnn")),
    ("ndimension", Tensor.dim),
    ("nelement", Tensor.numel),
):
    setattr(Tensor, _name, _value)


@method
def get_device(self: Tensor) -> int:
    """Return the index of the tensor's device, or -1 if it has none."""
    return -1 if self.device.index is None else self.device.index


@method
def _is_view(self: Tensor) -> bool:
    return self._base is not None


@composite(method=False)
def is_tensor(obj: Any) -> bool:
    """Say whether an object is a tensor."""
    return isinstance(obj, Tensor)


@composite(method=False)
def numel(input: Tensor) -> int:
    """Return the number of elements."""
    return input.numel()


@composite(method=False)
def is_floating_point(input: Tensor) -> bool:
    """Say whether a tensor holds real floats."""
    return input.is_floating_point()


@composite(method=False)
def is_complex(input: Tensor) -> bool:
    """Say whether a tensor holds complex numbers."""
    return input.is_complex()
