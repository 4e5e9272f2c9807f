"""Fuzz targets for the two readers of text and bytes. Each takes any bytes, and may only refuse.

`python tests/robustness/readers.py NAME -max_total_time=60` runs one under atheris.
"""

import contextlib
import gc
import inspect
import io
import pickle
import re
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

import backlit

REFUSALS = (RuntimeError, pickle.UnpicklingError, EOFError)
WATCHED = r"/(serialization/\w+|einsum|pickle|storage|_utils)\.py$"
SYMBOLS = [*"iijjkkA,, ", "...", "...", "->", ".", "-", ">", "é", "1"]


def saved(zipped):
    base, file = backlit.arange(6.0).view(2, 3), io.BytesIO()
    contents = {"w": backlit.nn.Parameter(base), "v": base.T[1:], "n": [base.long(), bytearray(2)]}
    backlit.save(contents, file, _use_new_zipfile_serialization=zipped)
    return file.getvalue()


with zipfile.ZipFile(io.BytesIO(saved(True))) as source:
    RECORDS = {name: source.read(name) for name in source.namelist()}


def checkpoint(data):
    """Load the bytes as a whole file."""
    with contextlib.suppress(*REFUSALS):
        return backlit.load(io.BytesIO(data))


def archived(data):
    """Return a sound archive around a pickle, so that no checksum stops it."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, contents in (RECORDS | {"archive/data.pkl": data}).items():
            archive.writestr(name, contents)
    return file.getvalue()


def pickled(data):
    """Load the bytes as a checkpoint's pickle."""
    return checkpoint(archived(data))


def einsum(data):
    """Read the bytes as an equation, whose result must be NumPy's if both accept it."""
    equation = "".join(SYMBOLS[byte % len(SYMBOLS)] for byte in data[:16])
    terms = equation.partition("->")[0].replace("...", "x").replace(" ", "").split(",")
    arrays = [np.arange(2.0 ** len(t[:6])).reshape([2] * len(t[:6])) + 1 for t in terms]
    try:
        result = backlit.einsum(equation, *map(backlit.tensor, arrays))
    except RuntimeError as error:
        assert str(error).startswith("einsum():"), equation
        return None
    # NumPy refuses to sum over an ellipsis, and spaces within an arrow.
    with contextlib.suppress(ValueError):
        assert result.tolist() == np.einsum(equation, *arrays).tolist(), equation
    return result


# Each target's sound inputs, from which damaged ones are made.
SEEDS = {
    checkpoint: [saved(True), saved(False)],
    pickled: [RECORDS["archive/data.pkl"]],
    einsum: [
        bytes(map(SYMBOLS.index, equation))
        for equation in ([*"ij,jk", "->", *"ik"], ["...", *"ii,", "...", *"A,jA"])
    ],
}


if __name__ == "__main__":
    import atheris

    target = {target.__name__: target for target in SEEDS}[sys.argv.pop(1)]
    for function in gc.get_objects():
        if inspect.isfunction(function) and re.search(WATCHED, function.__code__.co_filename):
            atheris.instrument_func(function)
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS[target]):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([*sys.argv, corpus], target)
        atheris.Fuzz()
