"""A quick share of the hostile calls and of the careless sequences."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(("fuzzer", "count"), [("fuzz", 10000), ("sequences", 30)])
def test_no_crash_hang_or_difference(fuzzer, count):
    command = [sys.executable, "-m", f"robustness.{fuzzer}", str(count)]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
