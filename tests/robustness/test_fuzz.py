"""A quick share of the hostile calls."""

import subprocess
import sys
from pathlib import Path


def test_no_crash_or_hang():
    command = [sys.executable, "-m", "robustness.fuzz", "10000"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
