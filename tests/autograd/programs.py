"""Writes random programs of views, in-place edits, broadcasts, detaches and hooks."""

import math

import numpy as np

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


def write_line(rng, names, number):
    a, b = rng.choice(names[-3:] if rng.random() < 0.5 else names), rng.choice(names)
    kind = rng.choices([VIEWS, RESULTS, EDITS, OTHERS], [3, 3, 3, 2])[0]
    template = ("v{n} = " if kind in (VIEWS, RESULTS) else "") + rng.choice(kind)
    return template.format(a=a, b=b, n=number, i=rng.choice([0, 1, -1]))


def write_program(rng, run):
    """Yield lines one by one. The caller runs each on `run`, so that later ones use its result."""
    for number in range(rng.randint(8, 20), -1, -1):
        names = [name for name in run.names if name[0] == "v"]
        if len(names) < 3:
            shape, tracked = rng.choice(SHAPES), rng.random() < 0.7
            data = np.reshape([rng.uniform(-1, 1) for _ in range(math.prod(shape))], shape).tolist()
            made = f"lib.tensor({data}, dtype=lib.float64, requires_grad={tracked})"
            yield f"v{number} = {made}" + ".clone()" * (rng.random() < 0.6)
        elif number:
            yield write_line(rng, names, number)
        else:
            last = ", ".join(names[-4:])
            yield f"sum((v * v.detach().cos()).sum() for v in ({last})).backward()"
