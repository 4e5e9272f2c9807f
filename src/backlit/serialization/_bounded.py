"""An unpickler that checks each length that a file claims against the bytes that it has left."""

import io
import pickle
from collections.abc import Callable
from types import SimpleNamespace
from typing import IO, Any, ClassVar


class BoundedUnpickler(pickle._Unpickler):
    dispatch: ClassVar[Any] = dict(pickle._Unpickler.dispatch)  # type: ignore[misc]
    read: Callable[[int], bytes]
    stack: list[Any]

    def __init__(self, file: IO[bytes], **options: Any) -> None:
        start, end = file.tell(), file.seek(0, io.SEEK_END)
        file.seek(start)

        def read(length: int) -> bytes:
            if length > end - file.tell():
                raise EOFError
            return file.read(length)

        super().__init__(SimpleNamespace(read=read, readline=file.readline), **options)

    def load_bytearray8(self) -> None:
        """Read before allocating, unlike the standard method."""
        self.stack.append(bytearray(self.read(int.from_bytes(self.read(8), "little"))))

    dispatch[pickle.BYTEARRAY8[0]] = load_bytearray8
