"""What a checkpoint may name under `weights_only`: tensors, plain data, and what the user adds."""

import collections
import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import backlit
from backlit import _tensor, _utils
from backlit.serialization._names import saved_name
from backlit.storage import STORAGE_CLASSES, UntypedStorage
from backlit.torch_version import TorchVersion

_added: list[Any] = []


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let `load` call these classes and functions with arguments that the file chooses.

    An entry may be a pair `(object, "module.name")`, if the file knows it by another name.
    """
    entries = list(safe_globals)
    for entry in entries:
        _named(entry)  # so that a bad entry fails here
    _added.extend(entries)


def get_safe_globals() -> list[Any]:
    """Return what `add_safe_globals` has added."""
    return list(dict.fromkeys(_added))


def clear_safe_globals() -> None:
    """Forget what `add_safe_globals` has added."""
    _added.clear()


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """Apply `add_safe_globals` within a `with` block."""
    entries = list(safe_globals)
    add_safe_globals(entries)
    try:
        yield
    finally:
        for entry in entries:
            if entry in _added:
                _added.remove(entry)


def added_globals() -> dict[str, Any]:
    return dict(map(_named, _added))


@functools.cache
def standard_globals() -> dict[str, Any]:
    entries = [
        collections.OrderedDict, collections.Counter, complex, set, frozenset,
        (_encode_latin1, "_codecs.encode"), (_empty_bytes, "builtins.bytes"),
        (_filled_bytearray, "builtins.bytearray"),
        backlit.Tensor, backlit.nn.Parameter, backlit.Size, backlit.device, TorchVersion,
        UntypedStorage, *STORAGE_CLASSES.values(),
        *((dtype, f"torch.{str(dtype).rpartition('.')[2]}") for dtype in STORAGE_CLASSES),
        _utils._rebuild_tensor, _utils._rebuild_tensor_v2, _utils._rebuild_parameter,
        _utils._rebuild_parameter_with_state, _tensor._rebuild_from_type_v2,
    ]  # fmt: skip
    return dict(map(_named, entries))


def _named(entry: Any) -> tuple[str, Any]:
    if isinstance(entry, tuple):
        value, name = entry
        return name, value
    if not hasattr(entry, "__qualname__"):
        raise TypeError(f"a safe global is a class or a function, not {entry!r}")
    place = saved_name(entry, entry.__name__) or (entry.__module__, entry.__qualname__)
    return ".".join(place), entry


# Pickle's protocol 2 spells bytes with these two calls. The real ones can do much more.
def _encode_latin1(text: str, encoding: str) -> bytes:
    if encoding != "latin1":
        raise ValueError(f"bytes are saved as latin1, not as {encoding!r}")
    return text.encode(encoding)


def _empty_bytes() -> bytes:
    return b""


def _filled_bytearray(contents: bytes | str = b"", encoding: str = "latin-1") -> bytearray:
    """Take contents only: given a number, the real one would fill that much memory."""
    return bytearray(contents.encode(encoding) if isinstance(contents, str) else b"" + contents)
