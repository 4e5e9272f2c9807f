"""Time imports beside NumPy's, each in a fresh process: `python benchmarks/import_time.py`."""

import importlib.util
import os
import subprocess
import sys
import tempfile

MODULES = "numpy", "backlit", "backlit.nn, backlit.optim", "torch"
ROUNDS = 5


def seconds(modules, bytecode_folder):
    # An installed package has its bytecode cached, so this one may too, whatever the settings.
    settings = {"PYTHONPYCACHEPREFIX": bytecode_folder, "PYTHONDONTWRITEBYTECODE": ""}
    program = f"from time import perf_counter as now; t = now(); import {modules}; print(now() - t)"
    command = sys.executable, "-c", program
    return float(subprocess.check_output(command, env={**os.environ, **settings}))


if __name__ == "__main__":
    present = [name for name in MODULES if importlib.util.find_spec(name.partition(".")[0])]
    with tempfile.TemporaryDirectory() as folder:
        rounds = [[seconds(name, folder) for name in present] for _ in range(ROUNDS)]
    least = [min(times) for times in zip(*rounds, strict=True)]
    for name, time in zip(present, least, strict=True):
        print(f"import {name:<26}{time * 1e3:7.0f} ms{time / least[0]:7.2f}x NumPy's")
