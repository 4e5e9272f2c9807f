"""An unpickler that checks the lengths that a file claims, and the nesting of its tuples."""

import io
import pickle
from collections.abc import Callable
from types import SimpleNamespace
from typing import IO, Any, ClassVar

_DEEPEST_TUPLE, _LARGEST_TUPLE = 1000, 10**8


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
        # By id, the depth of each tuple that holds others, its items in all, and the tuple.
        self._nested: dict[int, tuple[int, int, tuple[Any, ...]]] = {}

    def load_bytearray8(self) -> None:
        """Read before allocating, unlike the standard method."""
        self.stack.append(bytearray(self.read(int.from_bytes(self.read(8), "little"))))

    dispatch[pickle.BYTEARRAY8[0]] = load_bytearray8

    def _measure(self, made: tuple[Any, ...]) -> None:
        """Python hashes a tuple by a recursion that has no limit, and that Ctrl-C cannot stop."""
        depth, size = 1, len(made)
        for item in made:
            if isinstance(item, tuple):
                inner = self._nested.get(id(item), (1, len(item)))
                depth, size = max(depth, inner[0] + 1), size + inner[1]
        if depth > _DEEPEST_TUPLE or size > _LARGEST_TUPLE:
            raise pickle.UnpicklingError(
                f"the file nests tuples more than {_DEEPEST_TUPLE:,} deep, or to more than "
                f"{_LARGEST_TUPLE:,} items"
            )
        if depth > 1:
            self._nested[id(made)] = depth, size, made


def _measuring(load: Callable[[Any], None]) -> Callable[[BoundedUnpickler], None]:
    def load_tuple(unpickler: BoundedUnpickler) -> None:
        load(unpickler)
        unpickler._measure(unpickler.stack[-1])

    return load_tuple


for _code in pickle.TUPLE + pickle.TUPLE1 + pickle.TUPLE2 + pickle.TUPLE3:
    BoundedUnpickler.dispatch[_code] = _measuring(BoundedUnpickler.dispatch[_code])
