"""The printed form against PyTorch's, over seeded random values, shapes and options."""

import math
import random

import numpy as np
import pytest
import torch

import backlit

DTYPES = [
    "bool",
    "uint8",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
    "complex128",
]
OPTIONS = {
    "profile": ["default", "default", "short", "full"],
    "precision": [None, None, 0, 2, 9],
    "threshold": [None, 0, 5, 30],
    "edgeitems": [None, None, 0, 1, 4],
    "linewidth": [None, None, 5, 40, 61, 200],
    "sci_mode": [None, None, True, False],
}


@pytest.fixture(autouse=True)
def _default_options():
    yield
    for library in (backlit, torch):
        library.set_printoptions(profile="default")


def random_reals(choices, shape):
    fractions = np.array([choices.random() for _ in range(math.prod(shape))])
    values = (fractions + choices.choice([-0.5, 0, 1])) * 10.0 ** choices.choice(
        [-6, -3, 0, 0, 1, 2, 4, 9]
    )
    if choices.random() < 0.3:
        values = values.round()
    if choices.random() < 0.3:
        values[fractions < 0.3] = choices.choice([0.0, -0.0, math.inf, -math.inf, math.nan])
    return torch.tensor(values).reshape(shape)


@pytest.mark.parametrize("dtype", DTYPES)
def test_printed_form(dtype):
    choices = random.Random(dtype)
    for _ in range(100):
        options = {name: choices.choice(values) for name, values in OPTIONS.items()}
        shape = [choices.choice([0, 1, 1, 2, 2, 3, 7, 9, 12]) for _ in range(choices.randrange(4))]
        values = random_reals(choices, shape)
        if "complex" in dtype:
            values = torch.complex(values, random_reals(choices, shape))
        values = values.to(getattr(torch, dtype)).flatten().tolist()
        variant = choices.choice(["plain", "plain", "meta", "subclass", "leaf", "result"])
        texts = []
        for library in (backlit, torch):
            library.set_printoptions(**options)
            tensor = library.tensor(values, dtype=getattr(library, dtype)).reshape(shape).detach()
            if variant == "meta":
                tensor = tensor.to("meta")
            elif variant == "subclass":
                tensor = tensor.as_subclass(type("Image", (library.Tensor,), {}))
            elif variant != "plain" and ("float" in dtype or "complex" in dtype):
                tensor.requires_grad_()
                tensor = tensor.clone() if variant == "result" else tensor
            texts.append(repr(tensor))
        assert texts[0] == texts[1], options
