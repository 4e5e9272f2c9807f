"""How much memory a checkpoint may ask for under `weights_only`, given its own size."""

import pickle

_FREE_MIB, _TIMES_THE_FILE = 256, 100
OBJECT_BYTES = 64  # about what one item of a pickle, or of a container, takes in memory


class Refusal(pickle.UnpicklingError):
    """The file is sound, but holds more than `weights_only` lets in."""


class Allowance:
    """The bytes that are left for what a file unpacks, and for what its calls copy."""

    def __init__(self, file_size: int) -> None:
        self._file_size = file_size
        self._left = (_FREE_MIB << 20) + _TIMES_THE_FILE * file_size

    def spend(self, nbytes: int, purpose: str) -> None:
        self._left -= nbytes
        if self._left < 0:
            raise Refusal(
                f"Weights only load failed: {purpose} would take a file of {self._file_size:,} "
                f"bytes past its limit in memory, which is {_FREE_MIB} MiB and {_TIMES_THE_FILE} "
                "times its size. If you trust the file, pass weights_only=False"
            )
