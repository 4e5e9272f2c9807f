"""The calls that each entry of the operator table is tested with.

An entry's `samples` gets a `Maker`, named `t`, and returns tuples of arguments; a trailing dict
holds keywords. A pointwise entry that has none gets contiguous, broadcast, strided and 0-d ones.
"""

from typing import NamedTuple

import numpy as np

import backlit
from backlit import _core
from backlit._table.entry import TABLE, Entry


class Maker:
    """Seeded tensors, the same for any library, dtype and device."""

    def __init__(self, library=backlit, dtype="float64", device="cpu", domain=(-2.0, 2.0)):
        self.library, self.dtype, self.device, self.domain = library, dtype, device, domain
        self.rng = np.random.default_rng(0)
        self.leaves = []

    def array(self, values, dtype=None):
        """A tensor of given values, with no gradient."""
        dtype = dtype and getattr(self.library, dtype)
        return self.library.tensor(np.asarray(values), dtype=dtype, device=self.device)

    def _draw(self, shape, low, high, dtype):
        low, high = self.domain[0] if low is None else low, self.domain[1] if high is None else high
        values = self.rng.uniform(low, high, shape)
        if "complex" in dtype:
            values = values + 1j * self.rng.uniform(0.2, 1, shape)
        return self.array(values, dtype)

    def leaf(self, tensor):
        """Have the tests differentiate by this tensor."""
        self.leaves.append(tensor.requires_grad_())
        return tensor

    def __call__(self, *shape, low=None, high=None):
        return self.leaf(self._draw(shape, low, high, self.dtype))

    def fixed(self, *shape, low=None, high=None):
        return self._draw(shape, low, high, self.dtype)

    def complex(self, *shape):
        wide = self.dtype in ("float64", "complex128")
        return self.leaf(self._draw(shape, None, None, "complex128" if wide else "complex64"))

    def ints(self, high, *shape):
        return self.array(self.rng.integers(0, high, shape))

    def mask(self, *shape):
        return self.array(self.rng.random(shape) < 0.5)


def _pointwise_samples(entry, t):
    def argument(parameter, position, shapes, arrange):
        shape = shapes[position % len(shapes)]
        if parameter.name in entry.masks:
            return t.mask(*shape)
        if parameter.annotation not in ("Tensor", "Operand"):
            number = parameter.default if isinstance(parameter.default, float) else 0.7
            return number if "floating" in entry.categories else 2
        if "floating" not in entry.categories:
            return arrange(
                t.complex(*shape) if "complex" in entry.categories else t.ints(7, *shape)
            )
        return arrange(t(*shape))

    def call(shapes, arrange=lambda tensor: tensor):
        given = [(p, argument(p, i, shapes, arrange)) for i, p in enumerate(entry.parameters)]
        keywords = {p.name: value for p, value in given if p.keyword_only}
        return (*(value for p, value in given if not p.keyword_only), keywords)

    return [
        call([(19,)]),
        call([(2, 3), (3,), (2, 1)]),
        call([(3, 3)], lambda tensor: tensor.t()),
        call([()]),
        call([(0, 2)]),
    ]


class Case(NamedTuple):
    """One sample of one entry."""

    entry: Entry
    number: int

    def __str__(self):
        return f"{self.entry.key}-{self.number}"

    def build(self, library=backlit, dtype="float64", device="cpu"):
        """Return the arguments, the keywords, and the maker that holds the leaves."""
        t = Maker(library, dtype, device, self.entry.domain)
        args = _samples(self.entry, t)[self.number]
        has_keywords = bool(args) and isinstance(args[-1], dict)
        return (args[:-1], args[-1], t) if has_keywords else (args, {}, t)

    def run(self, args, keywords, function=None):
        """Return the outputs as a tuple of tensors."""
        if self.entry.name.endswith("_") and not isinstance(args[0], list | tuple):
            args = (args[0].clone(), *args[1:])
        if self.entry.random:
            backlit.manual_seed(0)
        result = (function or _core.function(self.entry.name))(*args, **keywords)
        results = result if isinstance(result, tuple | list) else (result,)
        return tuple(r for r in results if hasattr(r, "shape"))


def _samples(entry, t):
    if entry.samples:
        return entry.samples(t)
    return _pointwise_samples(entry, t) if entry.forward else []


def tracked_arguments(args, keywords):
    """The tensors among a call's arguments that require grad."""
    flat = [*args, *keywords.values()]
    flat = [
        item for value in flat for item in (value if isinstance(value, list | tuple) else [value])
    ]
    return [value for value in flat if getattr(value, "requires_grad", False)]


def substituted(args, keywords, old, new):
    """The arguments and keywords, with each tensor of `old` replaced by its like in `new`."""
    replacements = dict(zip(map(id, old), new, strict=True))

    def replace(value):
        if isinstance(value, list | tuple):
            return type(value)(map(replace, value))
        return replacements.get(id(value), value)

    return replace(tuple(args)), {name: replace(value) for name, value in keywords.items()}


CASES = [
    Case(entry, number)
    for entry in TABLE.values()
    for number in range(len(_samples(entry, Maker(domain=entry.domain))))
]
