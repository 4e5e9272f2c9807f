"""`finfo` and `iinfo` against PyTorch's."""

import pytest
import torch

import backlit


@pytest.mark.parametrize(
    "name", ["float16", "bfloat16", "float32", "float64", "complex64", "uint8", "int8", "int64"]
)
def test_limits(name):
    right, wrong = ("iinfo", "finfo") if "int" in name else ("finfo", "iinfo")
    ours, theirs = (getattr(each, right)(getattr(each, name)) for each in (backlit, torch))
    assert repr(ours) == repr(theirs)
    assert vars(ours) == {field: getattr(theirs, field) for field in vars(ours)}
    with pytest.raises(TypeError):
        getattr(backlit, wrong)(getattr(backlit, name))
