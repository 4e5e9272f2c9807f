"""The simulator refuses what a GPU would, and offers nothing that the installed CuPy lacks."""

import ast
import functools
import inspect
import os
import re
from pathlib import Path

import numpy as np
import pytest
from devices.comparing import needs_simulator

import backlit
from backlit._devices import simulator
from backlit._devices.simulator import compiler, offered
from backlit._devices.simulator.cuda import SimulatorError


@needs_simulator
@pytest.mark.parametrize(
    ("error", "call"),
    [
        (TypeError, lambda xp, a: np.asarray(a)),
        (AttributeError, lambda xp, a: a.get()),
        (AttributeError, lambda xp, a: xp.vecdot(a, a)),
        (SimulatorError, lambda xp, a: a + np.ones(2)),
        (SimulatorError, lambda xp, a: a + [1, 2]),  # noqa: RUF005
        (SimulatorError, lambda xp, a: xp.sum(a, initial=1)),
        (SimulatorError, lambda xp, a: a.astype(np.longdouble)),
        (SimulatorError, lambda xp, a: a[xp.arange(5)]),
    ],
)
def test_refusals(error, call):
    with pytest.raises(error):
        call(simulator, simulator.zeros(2))


@needs_simulator
def test_an_array_works_only_on_its_device_and_reductions_stay_there():
    array = simulator.zeros(2)
    assert isinstance(array.sum(), simulator.ndarray)
    with simulator.cuda.Device(1), pytest.raises(SimulatorError, match="used on device 1"):
        array.sum()


@pytest.fixture(scope="module")
def cupy():
    return (
        __import__("cupy") if os.environ.get("BACKLIT_NEEDS_CUPY") else pytest.importorskip("cupy")
    )


def real(cupy, path):
    """CuPy's object for a path of the simulator's."""
    if path.startswith("scipy.linalg."):
        return _from_source(Path(cupy.__file__).parents[1] / "cupyx/scipy/linalg", path)
    if path.startswith(("scipy.", "cupyx.")):
        module, _, name = f"cupyx.{path.removeprefix('cupyx.')}".rpartition(".")
        return getattr(__import__(module, fromlist=[name]), name)
    return functools.reduce(getattr, path.split("."), cupy)


def _from_source(folder, path):
    # Importing these needs cuBLAS, which is half a gigabyte.
    for file in folder.glob("_*.py"):
        for node in ast.parse(file.read_text()).body:
            if isinstance(node, ast.FunctionDef) and path.endswith(f".{node.name}"):
                return [argument.arg for argument in node.args.args]
    raise AttributeError(path)


def parameters(function):
    """The names in order, with `*` as in `offered`. Cython gives them in the docstring."""
    if isinstance(function, list):
        return function
    written_in_python = inspect.isfunction(function)
    found = not written_in_python and re.match(r"[\w.]+\((.*)\)", inspect.getdoc(function) or "")
    text = found[1] if found else str(inspect.signature(function))[1:].rpartition(")")[0]
    while (flat := re.sub(r"'[^']*'|\[[^][]*]|\([^()]*\)|<[^<>]*>", "", text)) != text:
        text = flat
    words = [re.split("[=:]", part)[0].split() for part in text.replace("\\", "").split(",")]
    return [word[-1] for word in words if word and word[-1] not in ("self", "/")]


def assert_accepts(function, ours):
    theirs = parameters(function)
    star = next((i for i, name in enumerate(ours) if name.startswith("*")), len(ours))
    assert ours[:star] == theirs[:star]
    if ours[star:] and ours[star] != "*":
        assert theirs[star].startswith("*")
    assert set(ours[star + 1 :]) <= set(theirs)


CALLS = {**offered.FUNCTIONS, **{f"ndarray.{k}": v for k, v in offered.METHODS.items()}}


@pytest.mark.parametrize("path", CALLS)
def test_cupy_takes_each_array_call(cupy, path):
    assert_accepts(real(cupy, path), CALLS[path].split())


def test_cupy_has_each_constant_and_elementwise_function(cupy):
    assert all(real(cupy, path) is not None for path in offered.CONSTANTS)
    assert all(callable(real(cupy, path)) for path in offered.ELEMENTWISE)


# What only the simulator has, and what a caller gets from CuPy but never makes itself.
OWN = {"SimulatorError", "Capsule", "Namespace", "plug_in", "OutOfMemoryError"}
NEVER_MADE = {"RawKernel", "MemoryPool", "PinnedMemoryPointer", "runtime"}


def stand_ins():
    """Each function, class and method that the simulator writes out, by its path in CuPy."""
    for prefix, module in (
        ("", simulator),
        ("", compiler),
        ("cuda.", simulator.cuda),
        ("cupyx.", simulator.cupyx),
    ):
        for name, value in vars(module).items():
            ours = getattr(value, "__module__", "").startswith(simulator.__name__)
            if not (ours and callable(value)) or name[0] == "_" or name in OWN:
                continue
            if inspect.isfunction(value) and value.__name__ != name:
                continue  # A checked call, from `offered`.
            path = name if name == "get_default_memory_pool" else prefix + name
            if name not in NEVER_MADE:
                yield path, value
            for member in vars(value) if inspect.isclass(value) else ():
                if member[0] != "_" or member in ("__call__", "__dlpack__"):
                    yield f"{path}.{member}", getattr(value, member)


STAND_INS = dict(stand_ins())


@pytest.mark.parametrize("path", STAND_INS)
def test_cupy_takes_each_runtime_call(cupy, path):
    ours, theirs = STAND_INS[path], real(cupy, path)
    if callable(ours):
        assert_accepts(theirs, parameters(ours))
    elif isinstance(ours, int) and not isinstance(ours, bool):
        assert ours == theirs


def test_cupy_has_the_attributes_that_the_backend_reads(cupy):
    for path in (
        *("cuda.memory.OutOfMemoryError", "cuda.Device.id", "cuda.MemoryPointer.ptr"),
        *("cuda.PinnedMemoryPointer.ptr", "ndarray.device", "ndarray.__cuda_array_interface__"),
    ):
        assert real(cupy, path)
    assert cupy.cuda.Stream.null.ptr == 0 and backlit.cuda.default_stream().cuda_stream == 0
