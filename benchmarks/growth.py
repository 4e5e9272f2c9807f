"""Compare time and memory at ten times the usual size: `python benchmarks/growth.py [WORD ...]`.

Linear growth gives ratios near 10, and quadratic growth near 100. Exits 1 on a ratio over 25.
"""

import argparse
import json
import os
import subprocess
import sys
import time

from contenders import peak_mib, resident_mib
from growth_cases import CASES

import backlit

HIGHEST_RATIO = 25  # Above 10, since the larger case also outgrows the processor's caches.
LEAST_SECONDS, LEAST_MIB = 0.001, 1  # Smaller amounts are noise, and are rounded up to these.
REPEATS, ENOUGH_SECONDS = 3, 1


def measure(name, size):
    """Return the best CPU time of a few runs, and the rise of peak memory in the first."""
    backlit.manual_seed(0)
    prepare = CASES[name][1]
    prepare(3)()  # Loads what is imported on first use.
    before, times = resident_mib(), []
    while len(times) < REPEATS and sum(times) < ENOUGH_SECONDS:
        work = prepare(size)
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
        if len(times) == 1:
            mib = peak_mib() - before
    return max(min(times), LEAST_SECONDS), max(mib, LEAST_MIB)


def in_own_process(name, size, timeout):
    command = [sys.executable, __file__, "--measure", name, str(size)]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    try:
        return json.loads(subprocess.check_output(command, env=environment, timeout=timeout))
    except subprocess.TimeoutExpired:
        return float("inf"), float("inf")


def is_linear(name, timeout):
    size = CASES[name][0]
    usual, large = (in_own_process(name, n, timeout) for n in (size, 10 * size))
    slower, larger = large[0] / usual[0], large[1] / usual[1]
    figures = f"{large[0]:8.3f} {slower:6.1f}x {large[1]:8.0f} {larger:6.1f}x"
    print(f"{name:36} {10 * size:8,} {figures}", flush=True)
    return max(slower, larger) <= HIGHEST_RATIO


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases with one of these in the name")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for one measurement")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return print(json.dumps(measure(options.measure[0], int(options.measure[1]))))
    names = [name for name in CASES if any(word in name for word in options.words or [""])]
    if not names:
        parser.error(f"no such case; they are: {', '.join(CASES)}")
    print(f"{'case':36} {'size':>8} {'seconds':>8} {'ratio':>7} {'MiB':>8} {'ratio':>7}")
    missed = [name for name in names if not is_linear(name, options.timeout)]
    return f"not linear: {', '.join(missed)}" if missed else None


if __name__ == "__main__":
    sys.exit(main())
