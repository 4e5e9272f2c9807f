"""The vector functions stay within 4 units in the last place, at every level that the CPU runs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import backlit


def run_at(level, *arguments):
    environment = {**os.environ, "BACKLIT_CPU": level}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("level", ["baseline", "avx2", "avx512"])
def test_errors_are_within_four_units(level):
    result = run_at(level, Path(__file__).with_name("ulp_errors.py"))
    if level != "baseline" and "not a vector level that this CPU runs" in result.stderr:
        pytest.skip(f"this CPU does not run {level}")
    assert result.returncode == 0, result.stderr
    errors = json.loads(result.stdout)
    assert "exp-float32" in errors
    assert {name: error for name, error in errors.items() if error > 4} == {}


def test_an_unknown_level_is_refused_with_the_choices():
    result = run_at("avx3", "-c", "import backlit")
    assert result.returncode == 1
    assert "'avx3'" in result.stderr
    assert "baseline" in result.stderr


@pytest.mark.parametrize("dtype", [backlit.float32, backlit.float64])
def test_exact_answers_are_exact(dtype):
    whole = backlit.tensor(range(-10, 11), dtype=dtype)
    assert backlit.tensor([10.0**k for k in range(-10, 11)], dtype=dtype).log10().equal(whole)
    assert whole.exp2().tolist() == [2.0**k for k in range(-10, 11)]
    assert whole.exp2().log2().equal(whole)
    assert whole.pow(backlit.full_like(whole, 5)).tolist() == [k**5 for k in range(-10, 11)]


@pytest.mark.parametrize("name", ["exp", "log", "sin", "tan", "sinh", "expm1"])
def test_a_result_does_not_depend_on_its_neighbours(name):
    values = backlit.tensor([0.3, 1e30, 7.5, 0.0, 2.25, float("inf"), 55.0, 1e-42, 0.9, 88.0])
    together = getattr(values, name)()
    alone = [getattr(value, name)().item() for value in values]
    assert repr(together.tolist()) == repr(alone)
