"""`testing.assert_close`, and the version that compares as a version."""

import math
import tomllib
from pathlib import Path

import numpy as np
import pytest

import backlit
from backlit import tensor
from backlit.testing import assert_close
from backlit.torch_version import TorchVersion


@pytest.mark.parametrize(
    ("actual", "expected", "relaxed", "message"),
    [
        (
            tensor([1.0, 2.0]),
            tensor([1.0, 2.5]),
            {"rtol": 0.2, "atol": 0},
            r"(?s)1 / 2.*0.5 at index \(1,\)",
        ),
        (tensor(1.0).double(), tensor(1.0), {"check_dtype": False}, "'dtype'"),
        (tensor([math.nan]), tensor([math.nan]), {"equal_nan": True}, "not close"),
        (tensor([2**62]), tensor([2**62 + 1]), {"rtol": 0, "atol": 2}, "not equal"),
        ({"a": [1, 2.0]}, {"a": [1.0, 2.001]}, {"rtol": 0, "atol": 0.01}, r"item \['a'\]\[1\]"),
        (np.ones(2), np.ones(2) + 1e-6, {"rtol": 1e-5, "atol": 0}, "2 / 2"),
    ],
)
def test_fails_until_relaxed(actual, expected, relaxed, message):
    with pytest.raises(AssertionError, match=message):
        assert_close(actual, expected)
    assert_close(actual, expected, **relaxed)


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        (tensor([1]), tensor(1), AssertionError),
        (tensor(math.inf), tensor(-math.inf), AssertionError),
        ([1], [1, 2], AssertionError),
        ({"a": 1}, {"b": 1}, AssertionError),
        (None, 1, AssertionError),
        (tensor(1), 1, TypeError),
        ("a", "a", TypeError),
    ],
)
def test_never_close(actual, expected, error):
    with pytest.raises(error):
        assert_close(actual, expected, rtol=9, atol=9)


def test_message_can_be_rewritten():
    with pytest.raises(AssertionError, match=r"^layer 3: Scalars"):
        assert_close(1, 2, msg=lambda text: f"layer 3: {text}")


def test_version_compares_by_number():
    version = TorchVersion("2.13.0+cpu")
    assert version > "2.9" and version >= (2, 13) and version > "2.13.0rc1" and version < "10"
    assert version != "unknown"


def test_version_is_the_packages():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert str(backlit.__version__) == project["version"]
