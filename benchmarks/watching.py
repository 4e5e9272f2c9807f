"""What watching costs on the race's workloads: `python benchmarks/watching.py [NAME ...]`.

Large workloads may take twice their unwatched time, and small ones twice PyTorch eager's. Memory
must stay flat, and nothing may be found. The exit status says whether all of that held.
"""

import gc
import sys
import time
import tracemalloc

import torch
from workloads import WORKLOADS

import backlit

ROUNDS, SECONDS = 5, 0.15
STEPS_FOR_MEMORY = {"small": 300, "large": 10}
MOST_GROWTH = 20_000  # Bytes, over those steps.


def best_time(step):
    times, end = [], time.perf_counter() + SECONDS
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return min(times)


def memory_in_use():
    gc.collect()
    return tracemalloc.get_traced_memory()[0] + backlit._core.memory_use()[0]


def growth(step, steps):
    tracemalloc.start()
    for _ in range(steps):
        step()
    before = memory_in_use()
    for _ in range(steps):
        step()
    grown = memory_in_use() - before
    tracemalloc.stop()
    return grown


def measure(name):
    kind, build = WORKLOADS[name]
    reference, step = build(torch, 1.0), build(backlit, 1.0)
    rounds, found = [], 0
    for _ in range(ROUNDS):
        pytorch, plain = best_time(reference), best_time(step)
        with backlit.watch() as findings:
            rounds.append((pytorch, plain, best_time(step)))
        found += len(findings)
    with backlit.watch() as findings:
        grown = growth(build(backlit, 1.0), STEPS_FOR_MEMORY[kind])
    found += len(findings)
    pytorch, plain, watched = map(min, zip(*rounds, strict=True))
    print(
        f"{name:<14}{kind:<7}{watched / plain:>12.2f}x{watched / pytorch:>12.2f}x"
        f"{grown:>14,}{found:>10}",
        flush=True,
    )
    allowed = 2 * (plain if kind == "large" else pytorch)
    return watched <= allowed and grown <= MOST_GROWTH and not found


if __name__ == "__main__":
    print(f"{'watched time over':<21}{'unwatched':>13}{'PyTorch':>13}{'bytes grown':>14}  findings")
    results = [measure(name) for name in sys.argv[1:] or WORKLOADS]
    sys.exit(not all(results))
