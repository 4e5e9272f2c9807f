"""Random programs of views, in-place edits, broadcasts, detaches and hooks, run on both libraries.

`python tests/parity/random_programs.py COUNT [FIRST_SEED]` runs many and prints any that differ.
"""

import random
import sys
import warnings

import numpy as np
import torch

import backlit

SHAPES = [(), (3,), (3,), (1, 3), (3, 1), (2, 3), (3, 3), (3, 3), (2, 3, 3)]
VIEWS = [
    "{a}[{i}]", "{a}[{i}:]", "{a}[::2]", "{a}[..., {i}]", "{a}[..., :2]", "{a}[None]", "{a}[...]",
    "{a}.t()", "{a}.transpose(0, -1)", "{a}.view(-1)", "{a}.reshape(-1)", "{a}.flatten()",
    "{a}.squeeze()", "{a}.unsqueeze(-1)", "{a}.expand(2, *{a}.shape)", "{a}.view_as({a})",
    "{a}.unbind(0)[{i}]", "{a}.chunk(2, -1)[0]", "{a}.split(1)[{i}]", "{a}.narrow(-1, 1, 2)",
    "{a}.diagonal()", "{a}.contiguous()", "{a}.detach()", "{a}.data", "{a}.permute(1, 0)",
]  # fmt: skip
RESULTS = [
    "{a} + {b}", "{a} * {b}", "{a} - {b}", "{a} / ({b} * {b} + 1)", "{a} * 2", "1 - {a}",
    "{a} ** 2", "-{a}",
    "{a}.tanh()", "{a}.sin()", "({a} / 8).exp()", "{a}.sigmoid()", "{a}.relu()", "{a}.clone()",
    "{a}.clone()", "{a}.sum()", "{a}.sum(0)", "{a}.mean(-1, keepdim=True)", "{a}.softmax(-1)",
    "lib.stack([{a}, {a}])", "lib.cat([{a}, {b}])", "lib.where({a} > 0.1, {a}, {b})", "{a} @ {b}",
    "{a}[[0, 0]]", "{a}[{a} > 0.1]", "{a}.float().double()", "lib.zeros_like({a})",
    "{a}.detach().clone().requires_grad_()",
]  # fmt: skip
EDITS = [
    "{a}.add_({b}.clone())", "{a}.mul_({b}.clone())", "{a}.mul_(2)", "{a}.sub_(1)", "{a}.tanh_()",
    "{a}.relu_()", "{a}.sin_()", "{a}.zero_()", "{a}.fill_(0.5)", "{a}.copy_({b}.clone())",
    "{a}[{i}] = 0.25", "{a}[{i}] = {b}.clone()", "{a}[..., 1:] = {b}.sum()", "{a}[[0]] = {b}.sum()",
    "{a}[{a} > 0.1] = 0.0", "{a}[{i}] += 1", "{a}.clamp_(-0.5, 0.5)", "{a}.mul_(leaf)",
]  # fmt: skip
# Reading `grad_fn` first keeps PyTorch from crashing on a view whose base has been edited.
HOOK = "{a}.grad_fn; {a}.register_hook(hook({n}))"
OTHERS = [
    "{a}.retain_grad()", HOOK, HOOK,
    "{a}.detach_()", "{a}.sum().backward(retain_graph=True)", "{a}.sum().backward()",
    "seen.append(lib.autograd.grad({a}.sum(), {b}, retain_graph=True, allow_unused=True)[0])",
    "with lib.no_grad(): {a}.mul_(0.5)", "with lib.no_grad(): v{n} = {a}[...]",
]  # fmt: skip

# Where PyTorch trips over its own assertions there is nothing to compare with.
PYTORCH_FAULT = "INTERNAL ASSERT FAILED"


class Run:
    """A program being run, line by line, on one library."""

    def __init__(self, library):
        self.seen, self.message = [], ""
        leaf = library.tensor(1.5, dtype=library.float64, requires_grad=True)
        self.names = {"lib": library, "seen": self.seen, "hook": self.hook, "leaf": leaf}

    def hook(self, number):
        def scale(grad):
            self.seen += [number, None if grad is None else grad.clone()]
            return None if grad is None else grad * 2

        return scale

    def attempt(self, line):
        """Return the type of the error that the line raises, if it does."""
        try:
            exec(line, self.names)
        except (RuntimeError, IndexError, ValueError, TypeError) as error:
            self.message = str(error)
            return "RuntimeError" if isinstance(error, RuntimeError) else type(error).__name__
        return None

    def state(self):
        facts = {name: describe(value) for name, value in self.names.items() if name[0] == "v"}
        return {**facts, "leaf": describe(self.names["leaf"]), "seen": [*map(values, self.seen)]}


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


def write_line(rng, names, number):
    a, b = rng.choice(names[-3:] if rng.random() < 0.5 else names), rng.choice(names)
    kind = rng.choices([VIEWS, RESULTS, EDITS, OTHERS], [3, 3, 3, 2])[0]
    template = ("v{n} = " if kind in (VIEWS, RESULTS) else "") + rng.choice(kind)
    return template.format(a=a, b=b, n=number, i=rng.choice([0, 1, -1]))


def difference(seed):
    """Run one program. Return its text and the first disagreement, or None."""
    rng, runs, lines = random.Random(seed), (Run(backlit), Run(torch)), []
    for number in range(rng.randint(8, 20), -1, -1):
        names = [name for name in runs[1].names if name[0] == "v"]
        if len(names) < 3:
            data = np.random.default_rng([seed, number]).uniform(-1, 1, rng.choice(SHAPES))
            tracked = rng.random() < 0.7
            made = f"lib.tensor({data.tolist()}, dtype=lib.float64, requires_grad={tracked})"
            lines.append(f"v{number} = {made}" + ".clone()" * (rng.random() < 0.6))
        elif number:
            lines.append(write_line(rng, names, number))
        else:
            lines.append(
                f"sum((v * v.detach().cos()).sum() for v in ({', '.join(names[-4:])})).backward()"
            )
        ours, theirs = (run.attempt(lines[-1]) for run in runs)
        if theirs and PYTORCH_FAULT in runs[1].message:
            return None
        # A line that misuses a spoilt view has two faults, and either may be reported.
        if ours != theirs and not (ours and theirs and "is a view" in runs[1].message):
            verdict = f"raised {ours}, but PyTorch raised {theirs}"
            return "\n".join([*lines, verdict, *(run.message for run in runs)])
        if ours and ("backward(" in lines[-1] or "grad(" in lines[-1]):
            return None  # How far a failed pass had got is not specified.
        if number % 4 == 0:
            ours, theirs = (run.state() for run in runs)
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
