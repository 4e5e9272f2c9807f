"""Times the 50 commonest operators against PyTorch's, side by side.

    python benchmarks/operators.py [NAME ...] [--threads N] [--dtype float32]

Each cell is backlit's time over PyTorch's, so less is better. The two take turns, and the quickest
turn of each counts, which leaves out most of what a busy machine adds.
"""

from __future__ import annotations

import argparse
import itertools
import statistics
import sys
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

import backlit

LIBRARIES = backlit, torch
LIMIT = 1.5
TURN_SECONDS = 0.001
SIDES = {"100": 10, "1M": 1000}

# Each takes the library and a namespace of square matrices `x` and `y`, a `mask` and an `index`.
OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "add": lambda lib, a: a.x + a.y,
    "sub": lambda lib, a: a.x - a.y,
    "mul": lambda lib, a: a.x * a.y,
    "div": lambda lib, a: a.x / a.y,
    "neg": lambda lib, a: -a.x,
    "pow": lambda lib, a: a.x**2,
    "sqrt": lambda lib, a: a.x.sqrt(),
    "rsqrt": lambda lib, a: a.x.rsqrt(),
    "abs": lambda lib, a: a.x.abs(),
    "exp": lambda lib, a: a.x.exp(),
    "log": lambda lib, a: a.x.log(),
    "sin": lambda lib, a: a.x.sin(),
    "tanh": lambda lib, a: a.x.tanh(),
    "sigmoid": lambda lib, a: a.x.sigmoid(),
    "relu": lambda lib, a: a.x.relu(),
    "gelu": lambda lib, a: lib.nn.functional.gelu(a.x),
    "clamp": lambda lib, a: a.x.clamp(0.7, 1.3),
    "maximum": lambda lib, a: lib.maximum(a.x, a.y),
    "where": lambda lib, a: lib.where(a.mask, a.x, a.y),
    "masked_fill": lambda lib, a: a.x.masked_fill(a.mask, 0),
    "gt": lambda lib, a: a.x > a.y,
    "sum": lambda lib, a: a.x.sum(),
    "sum(dim)": lambda lib, a: a.x.sum(0),
    "sum(slice)": lambda lib, a: a.x[:, ::2].sum(),
    "mean": lambda lib, a: a.x.mean(1),
    "prod": lambda lib, a: a.x.prod(1),
    "var": lambda lib, a: a.x.var(1),
    "max": lambda lib, a: a.x.max(1)[0],
    "argmax": lambda lib, a: a.x.argmax(1),
    "norm": lambda lib, a: a.x.norm(),
    "logsumexp": lambda lib, a: a.x.logsumexp(1),
    "softmax": lambda lib, a: a.x.softmax(1),
    "log_softmax": lambda lib, a: a.x.log_softmax(1),
    "cumsum": lambda lib, a: a.x.cumsum(1),
    "sort": lambda lib, a: a.x.sort()[0],
    "topk": lambda lib, a: a.x.topk(5)[0],
    "matmul": lambda lib, a: a.x @ a.y,
    "layer_norm": lambda lib, a: lib.nn.functional.layer_norm(a.x, a.x.shape[1:]),
    "cross_entropy": lambda lib, a: lib.nn.functional.cross_entropy(a.x, a.index),
    "clone": lambda lib, a: a.x.clone(),
    "to": lambda lib, a: a.x.to(lib.bfloat16),
    "reshape": lambda lib, a: a.x.reshape(-1),
    "transpose": lambda lib, a: a.x.transpose(0, 1),
    "slice": lambda lib, a: a.x[1:, :-1],
    "cat": lambda lib, a: lib.cat((a.x, a.y), 1),
    "stack": lambda lib, a: lib.stack((a.x, a.y)),
    "index": lambda lib, a: a.x[a.index],
    "gather": lambda lib, a: a.x.gather(1, a.index.expand_as(a.x)),
    "scatter_add": lambda lib, a: a.x.scatter_add(1, a.index.expand_as(a.x), a.y),
    "tril": lambda lib, a: a.x.tril(),
}


def arguments(lib: Any, side: int, transposed: bool, tracked: bool, dtype: str) -> Any:
    """Make the same inputs for either library. They are near 1, so that products stay in range."""
    rng = np.random.default_rng(0)

    def matrix(values: np.ndarray) -> Any:
        return lib.tensor(values).t() if transposed else lib.tensor(values)

    x, y = (matrix(np.exp(rng.uniform(-0.4, 0.4, (side, side)))) for _ in "xy")
    return SimpleNamespace(
        x=x.to(getattr(lib, dtype)).requires_grad_(tracked),
        y=y.to(getattr(lib, dtype)).requires_grad_(tracked),
        mask=matrix(rng.random((side, side)) < 0.5),
        index=lib.tensor(rng.integers(0, side, side)),
    )


def job(lib: Any, name: str, given: Any) -> Callable[[], Any] | None:
    """Return the call to time: the forward pass, or only the backward one if there is a graph."""
    operator = OPERATORS[name]
    if not given.x.requires_grad:
        return lambda: operator(lib, given)
    out = operator(lib, given)
    if not out.requires_grad:
        return None
    grad, inputs = lib.ones_like(out), (given.x, given.y)
    return lambda: lib.autograd.grad(out, inputs, grad, retain_graph=True, allow_unused=True)


def seconds(call: Callable[[], Any], count: int) -> float:
    """Return the time of one call, averaged over several."""
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def best_times(calls: list[Any]) -> list[float]:
    """Let the calls take turns, and return the best time of each."""
    counts = [1 + int(TURN_SECONDS / min(seconds(call, 1) for _ in range(2))) for call in calls]
    turns = [list(map(seconds, calls, counts)) for _ in range(3)]
    return list(map(min, zip(*turns, strict=True)))


def measure(names: list[str], columns: dict[str, Any], rounds: int) -> dict[tuple[str, str], float]:
    """Return each cell's ratio. Its rounds are far apart, so one busy spell cannot spoil all."""
    best: dict[tuple[str, str], list[float]] = {}
    for _, name, title in itertools.product(range(rounds), names, columns):
        calls = list(map(job, LIBRARIES, (name, name), columns[title]))
        if all(calls):
            times = best_times(calls)
            best[name, title] = list(map(min, times, best.get((name, title), times)))
    return {cell: ours / theirs for cell, (ours, theirs) in best.items()}


def main() -> int:
    """Print the table, and fail if any ratio is over the limit."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", metavar="NAME", nargs="*", help="the operators; all by default")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.names) - set(OPERATORS):
        parser.error(f"unknown operator {min(unknown)}; choose from {', '.join(OPERATORS)}")
    for lib in LIBRARIES:
        lib.set_num_threads(options.threads)

    columns = {
        f"{'back' if tracked else 'fwd'} {size}{' T' * transposed}": [
            arguments(lib, SIDES[size], transposed, tracked, options.dtype) for lib in LIBRARIES
        ]
        for tracked, size, transposed in itertools.product((False, True), SIDES, (False, True))
    }
    names = options.names or list(OPERATORS)
    ratios = measure(names, columns, options.rounds)
    print(" " * 14 + "".join(f"{title:>11}" for title in columns))
    for name in names:
        cells = (f"{ratios[name, t]:.2f}" if (name, t) in ratios else "-" for t in columns)
        print(f"{name:<14}" + "".join(f"{cell:>11}" for cell in cells))

    slow = [f"{name} ({title})" for (name, title), ratio in ratios.items() if ratio > LIMIT]
    print(f"geometric mean {statistics.geometric_mean(ratios.values()):.2f}")
    print(f"over {LIMIT}: {', '.join(slow) or 'none'}")
    return bool(slow)


if __name__ == "__main__":
    sys.exit(main())
