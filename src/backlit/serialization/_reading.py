"""Unpickling a checkpoint's objects, safely by default, and putting its storages on devices."""

import _compat_pickle
import contextlib
import pickle
import struct
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any, ClassVar

import backlit
from backlit.serialization._allowed import added_globals, standard_globals
from backlit.serialization._bounded import BoundedUnpickler
from backlit.serialization._names import own_module
from backlit.storage import STORAGE_CLASSES, TypedStorage, UntypedStorage

DTYPES = {kind: dtype for dtype, kind in STORAGE_CLASSES.items()} | {UntypedStorage: backlit.uint8}

Fetch = Callable[[str, int], UntypedStorage]  # from a key and a size in bytes


class Refusal(pickle.UnpicklingError):
    """The file is sound, but holds more than `weights_only` lets in."""


class _WeightsUnpickler(BoundedUnpickler):
    """Resolves only allowed names, and lets a file set attributes only on what it has made."""

    dispatch: ClassVar[Any] = dict(BoundedUnpickler.dispatch)

    def find_class(self, module: str, name: str) -> Any:
        renamed = (_compat_pickle.IMPORT_MAPPING.get(module, module), name)
        path = ".".join(_compat_pickle.NAME_MAPPING.get((module, name), renamed))
        allowed = standard_globals() | added_globals()
        if path in allowed:
            return allowed[path]
        raise Refusal(
            f"Weights only load failed. Unsupported global: GLOBAL {path} is not a tensor or plain "
            "data, and rebuilding it could run any code. If you trust the file, pass "
            f"weights_only=False, or allow just this with serialization.add_safe_globals([{path}])"
        )

    def get_extension(self, code: int) -> None:
        raise Refusal(f"Weights only load failed: the file uses pickle extension {code}")

    def load_build(self) -> None:
        kind = type(self.stack[-2])
        if kind is not OrderedDict and kind not in added_globals().values():
            raise Refusal(
                f"Weights only load failed: the file sets the state of a {kind.__name__}. If you "
                "trust it, pass weights_only=False, or allow the class with add_safe_globals"
            )
        super().load_build()  # type: ignore[misc]

    dispatch[pickle.BUILD[0]] = load_build


def _translating(base: Any) -> Any:
    class Unpickler(base):
        def find_class(self, module: str, name: str) -> Any:
            if (module, name) == ("torch._C", "_VariableFunctionsClass"):  # the owner of torch.relu
                return backlit
            return super().find_class(own_module(module), name)

    return Unpickler


@dataclass
class Reader:
    """The options of one `load`. Without a `pickle_module`, it reads weights only."""

    map_location: Any
    pickle_module: Any
    pickle_options: dict[str, Any]

    def unpickle(self, file: IO[bytes], fetch: Fetch) -> Any:
        """Read one pickle, fetching each storage that it names once."""
        storages: dict[str, TypedStorage] = {}

        def persistent_load(reference: tuple[Any, ...]) -> Any:
            if reference[0] in ("module", b"module"):  # old files carry a class and its source
                return reference[1]
            _, kind, key, location, length, *view = reference
            if key not in storages:
                dtype = DTYPES[kind]
                storage = self._place(fetch(key, length * dtype.itemsize), location)
                storages[key] = TypedStorage(wrap_storage=storage, dtype=dtype)
            if view and view[0] is not None:
                raise NotImplementedError("the file has views of storages, as PyTorch 0.4 wrote")
            return storages[key]

        kind = (
            _translating(self.pickle_module.Unpickler) if self.pickle_module else _WeightsUnpickler
        )
        unpickler: Any = kind(file, **self.pickle_options)
        unpickler.persistent_load = persistent_load
        return unpickler.load()

    @contextlib.contextmanager
    def blaming(self, name: str) -> Iterator[None]:
        """Report nonsense in a pickle as damage, unless the user's own code may be at fault."""
        try:
            yield
        except (EOFError, struct.error) as error:
            raise RuntimeError(f"{name} is truncated: it ends in the middle of its data") from error
        except Refusal as refusal:
            raise pickle.UnpicklingError(str(refusal)) from None
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            if self.pickle_module or callable(self.map_location):
                raise
            raise pickle.UnpicklingError(f"{name} is damaged or truncated: {error!r}") from error

    def _place(self, storage: UntypedStorage, location: str) -> UntypedStorage:
        target = self.map_location
        if callable(target):
            if (placed := target(storage, location)) is not None:
                return placed.untyped()
        elif isinstance(target, dict):
            location = target.get(location, location)
        elif target is not None:
            location = target
        return default_restore_location(storage, location)


def default_restore_location(storage: UntypedStorage, location: Any) -> UntypedStorage:
    """Move a storage that has been read to the device named `location`."""
    kind = str(location).partition(":")[0]
    if kind == "cpu":
        return storage
    if kind in ("mps", "xpu") or (kind == "cuda" and not backlit.cuda.is_available()):
        raise RuntimeError(
            f"Attempting to deserialize object on a {kind.upper()} device, but none is available: "
            "pass map_location='cpu'"
        )
    return storage.to(device=location)
