"""Runs random programs on both libraries, and compares them after every few lines.

From `tests/`, `python -m parity.random_programs COUNT [FIRST_SEED]` prints any that differ.
"""

import random
import sys
import warnings

import numpy as np
import torch
from autograd.programs import Run, write_program

import backlit

# Where PyTorch trips over its own assertions there is nothing to compare with.
PYTORCH_FAULT = "INTERNAL ASSERT FAILED"


class Values:
    """A tensor's elements, equal to another's if they are close."""

    def __init__(self, tensor):
        self.array = np.array(tensor.tolist()).reshape(tensor.shape)

    def __eq__(self, other):
        same_shape = isinstance(other, Values) and self.array.shape == other.array.shape
        return same_shape and np.allclose(self.array, other.array, 1e-5, 1e-6, equal_nan=True)

    def __repr__(self):
        return str(self.array.tolist())


def values(item):
    return Values(item) if hasattr(item, "shape") else item


def describe(tensor):
    try:
        node = tensor.grad_fn
    except RuntimeError:
        return "a view whose history cannot be rewritten"
    parents = [type(parent).__name__ for parent, _ in node.next_functions] if node else []
    history = type(node).__name__, parents, tensor.requires_grad
    return Values(tensor), history, tensor._is_view(), values(tensor.grad)


def state(run):
    facts = {name: describe(value) for name, value in run.names.items() if name[0] == "v"}
    return {**facts, "leaf": describe(run.names["leaf"]), "seen": [*map(values, run.seen)]}


def difference(seed):
    """Run one program. Return its text and the first disagreement, or None."""
    runs, lines = (Run(backlit), Run(torch)), []
    for line in write_program(random.Random(seed), runs[1]):
        lines.append(line)
        ours, theirs = (run.attempt(line) for run in runs)
        if theirs and PYTORCH_FAULT in runs[1].message:
            return None
        # A line that misuses a spoilt view has two faults, and either may be reported.
        if ours != theirs and not (
            ours and theirs and "its base or another view" in runs[1].message
        ):
            verdict = f"raised {ours}, but PyTorch raised {theirs}"
            return "\n".join([*lines, verdict, *(run.message for run in runs)])
        if ours and ("backward(" in line or "grad(" in line):
            return None  # How far a failed pass had got is not specified.
        # Not after every line: looking at a view brings its history up to date. In PyTorch, so
        # does an operator that fails.
        if ours or len(lines) % 4 == 0 or line.startswith("sum("):
            ours, theirs = map(state, runs)
            if wrong := next((key for key in theirs if ours[key] != theirs[key]), None):
                return "\n".join([*lines, f"{wrong} is {ours[wrong]}", f"PyTorch: {theirs[wrong]}"])
    return None


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    count, first = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    failures = 0
    for seed in range(first, first + count):
        if found := difference(seed):
            failures += 1
            print(f"# seed {seed}\n{found}\n", flush=True)
    print(f"{count - failures} of {count} programs agree")
    sys.exit(failures > 0)
