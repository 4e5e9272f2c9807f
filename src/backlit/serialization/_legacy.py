"""The format before PyTorch 1.6: three pickles of header, the object, its keys, then raw data."""

import io
import pickle
import struct
from typing import IO, Any

from backlit.serialization._reading import Reader
from backlit.serialization._writing import Storages
from backlit.storage import UntypedStorage

_MAGIC = 0x1950A86A20F9469CFC6C
_VERSION = 1001
_MACHINE = {
    "protocol_version": _VERSION,
    "little_endian": True,
    "type_sizes": {"short": 2, "int": 4, "long": 4},
}
_LENGTH = struct.Struct("<q")


def recognises(head: bytes) -> bool:
    return any(head.startswith(pickle.dumps(_MAGIC, protocol)) for protocol in range(6))


def write(file: IO[bytes], data: bytes, storages: Storages) -> None:
    for header in (_MAGIC, _VERSION, _MACHINE):
        file.write(pickle.dumps(header, 2))
    file.write(data)
    file.write(pickle.dumps(list(storages), 2))
    for storage in storages.values():
        host = storage.untyped().cpu()
        file.write(_LENGTH.pack(len(storage)))
        file.write(host._memory())


def read(file: IO[bytes], name: str, reader: Reader) -> Any:
    start = file.tell()
    available = file.seek(0, io.SEEK_END) - start
    file.seek(start)
    storages: Storages = {}

    def reserve(key: str, nbytes: int) -> UntypedStorage:
        nonlocal available
        available -= nbytes
        if available < 0:
            raise EOFError
        return UntypedStorage(nbytes)

    with reader.blaming(name):
        _, version, _ = (reader.unpickle(file, reserve, storages) for _ in range(3))
        if version != _VERSION:
            raise RuntimeError(f"{name} has the unknown format version {version!r}")
        obj, keys = (reader.unpickle(file, reserve, storages) for _ in range(2))
        if set(keys) != set(storages):
            raise RuntimeError(f"{name} is damaged: it does not list the storages that it uses")
        for key in keys:
            (length,) = _LENGTH.unpack(file.read(_LENGTH.size))
            if length != len(storages[key]):
                raise RuntimeError(f"{name} is damaged: storage {key} has the wrong size, {length}")
            storages[key].untyped()._read_from(file)
    return obj
