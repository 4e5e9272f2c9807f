"""Promotion, indexing and refusals against PyTorch."""

import itertools
import operator
import random

import numpy as np
import pytest
import torch
from tensor.test_bad_input import CASES, run

import backlit
from backlit._types import DTYPES


@pytest.mark.parametrize(("code", "error"), [case[:2] for case in CASES])
def test_the_same_errors(code, error):
    with pytest.raises(error):
        run(code, torch)


def operands(library):
    dtypes = [getattr(library, dtype.name) for dtype in DTYPES]
    tensors = [library.tensor(values).to(dtype) for values in ([3, 1], 2) for dtype in dtypes]
    return [*tensors, True, 2, 2.5, 2j]


def outcome(function, *args):
    try:
        result = function(*args)
    except RuntimeError:
        return None
    return str(result.dtype), result.tolist()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name", ["add", "mul", "truediv", "floordiv", "mod", "pow", "lt", "eq", "and_"]
)
def test_promotion(name):
    pairs = [itertools.product(operands(library), repeat=2) for library in (backlit, torch)]
    for ours, theirs in zip(*pairs, strict=True):
        if not any(map(torch.is_tensor, theirs)):
            continue
        wanted = outcome(getattr(operator, name), *theirs)
        if wanted and wanted[0] != "torch.complex32":
            got = outcome(getattr(operator, name), *ours)
            assert got and got[0] == wanted[0], theirs
            np.testing.assert_allclose(got[1], wanted[1], 1e-2, 1e-6, err_msg=str(theirs))


def test_random_indices_read_and_write_alike():
    rng = random.Random(0)
    parts = "0 -1 : 1: ::2 :0 None ... True False [0,2] [[1],[0]] lib.tensor(1) lib.tensor([2,1])"
    parts = [*parts.split(), "[True,False,True]", "lib.eye(3)>0", "np.array([1,0])", "np.int64(2)"]
    for _ in range(3000):
        index, results = ", ".join(rng.choices(parts, k=rng.randint(1, 4))), []
        if index.count("...") > 1:
            continue
        for lib in backlit, torch:
            names = {"lib": lib, "np": np, "x": lib.arange(81.0).view(3, 3, 3, 3)}
            try:
                exec(f"y = x[{index},].clone(); x[{index},] = -y; x[{index},] += 1", names)
                results.append((tuple(names["y"].shape), names["y"].tolist(), names["x"].tolist()))
            except IndexError:
                results.append(None)
        assert results[0] == results[1], index
