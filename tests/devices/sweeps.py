"""Calls that between them need every kernel: each pointwise formula in each working type."""

import functools
import warnings
from typing import NamedTuple

import numpy as np
from devices.comparing import rehearsal

import backlit
from backlit import _core
from backlit._table.entry import TABLE, Entry
from backlit._types import DTYPES

# One dtype for each C++ type that formulas work in. Casts to those are the same for all formulas.
_DTYPES = {
    "bool": ["bool"],
    "integer": ["int32"],
    "floating": ["float32", "float64"],
    "complex": ["complex128"],
}


class Sweep(NamedTuple):
    """One pointwise entry on operands that are strided and that broadcast."""

    entry: Entry
    dtype: str

    def __str__(self):
        return f"{self.entry.key}-{self.dtype}"

    def _values(self, rng, shape, is_mask):
        if is_mask or self.dtype == "bool":
            return backlit.tensor(rng.random(shape) < 0.5)
        if self.dtype == "int32":
            return backlit.tensor(rng.integers(1, 9, shape) * rng.choice([1, 1, -1], shape)).int()
        values = rng.uniform(*self.entry.domain, shape)
        if self.dtype == "complex128":
            return backlit.tensor(values + 1j * rng.uniform(-2, 2, shape))
        special = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan]
        values.flat[: 2 * len(special) : 2] = special[: (values.size + 1) // 2]
        return backlit.tensor(values, dtype=getattr(backlit, self.dtype))

    def run(self, device):
        """Return the result, and the gradients that the fused backward kernels give."""
        rng, leaves, args, keywords = np.random.default_rng(0), [], [], {}
        for position, parameter in enumerate(self.entry.parameters):
            if parameter.annotation in ("Tensor", "Operand"):
                shape = [(3, 5, 8), (5, 2), (3, 1, 8)][position % 3]
                value = self._values(rng, shape, parameter.name in self.entry.masks).to(device)
                if value.is_floating_point():
                    leaves.append(value.requires_grad_())
                value = value[..., ::2]
            else:
                value = {"bool": True, "int32": 2}.get(self.dtype, 0.7)
            keywords.update({parameter.name: value}) if parameter.keyword_only else args.append(
                value
            )
        out = _core.function(self.entry.name)(*args, **keywords)
        if not out.requires_grad:
            return [out]
        grad = self._values(rng, out.shape, False).nan_to_num(1, 1, 1).to(device, out.dtype)
        return [out, *backlit.autograd.grad(out, leaves, grad, materialize_grads=True)]


SWEEPS = [
    Sweep(entry, dtype)
    for entry in TABLE.values()
    if entry.forward
    for category in entry.computed_categories()
    for dtype in _DTYPES[category]
]


@functools.cache
def pointwise_kernels():
    with rehearsal() as kernels:
        for sweep in SWEEPS:
            sweep.run("cuda")
    return list(kernels)


def _index_every_way(x):
    index = backlit.zeros(3, dtype=backlit.int64, device="cuda")
    x.gather(0, index).scatter(0, index, x).scatter_add(0, index, x).index_put((index,), x[0])
    x.view(3, 1)[index, index.int()]
    if x.is_floating_point():
        for fold in "prod", "amax", "amin":
            _core.function("_scatter_combine")(x, 0, index, x, fold)


def _draw_every_way(x):
    if x.is_floating_point():
        x.uniform_().normal_().bernoulli_(0.5).random_(3)
    if x.dtype is backlit.float32:
        _core.function("_choices")(x, 2)
        for distribution in "normal", "gamma", "poisson", "binomial":
            _core.function("_draw_each")(x, x, distribution)


def _step_every_way(x):
    for on in False, True:
        count, state = backlit.zeros(()), [x] * on
        for first in {False, on}:
            _core.function("_sgd_update")([x], [x], state, 0.1, 0.9 * on, 0, on, on, on, first)
        _core.function("_adam_update")(
            [x], [x], [x], [x], state, [count], 0.1, 0.9 * on, 0.9, 1e-8, 0.1, on, on
        )


@functools.cache
def other_kernels():
    """Casts to and from each dtype, and the kernels that index, draw and step, in each."""
    with rehearsal() as kernels, warnings.catch_warnings(action="ignore"):
        backlit.arange(0.5, 3, device="cuda"), backlit.arange(3, device="cuda")
        for dtype in DTYPES:
            x = backlit.ones(3, dtype=dtype, device="cuda")
            x.float().to(dtype).to(backlit.complex128).to(dtype).long().to(dtype)
            _index_every_way(x)
            _draw_every_way(x)
            if dtype in (backlit.float32, backlit.float64):
                _step_every_way(x)
        backlit.use_deterministic_algorithms(True)
        _index_every_way(backlit.ones(3, device="cuda"))
        backlit.use_deterministic_algorithms(False)
    return list(kernels)


def large_arithmetic(dtype, device):
    """Layouts in which a thread can take a pack of elements, and some in which it cannot."""
    x = (backlit.arange(513 * 528) % 7).to(dtype).view(513, 528).to(device)
    column, square = x[:, :1] + x[:, 1:2], x[:512, :512]
    regular = x * x, x + x[0], x * column, x.t() == 3, x.clone()[:512, :512].add_(square)
    return [*regular, x[1:, 1:513] * square, x[:, :-1] * 2, square.t() + square]


@functools.cache
def packed_kernels():
    with rehearsal() as kernels:
        for dtype in DTYPES:
            large_arithmetic(dtype, "cuda")
        _step_every_way(backlit.ones(1 << 18, device="cuda"))
        backlit.compile(fused_step)(*backlit.ones(2, 1 << 18, device="cuda"))
    return [kernel for kernel in kernels if kernel.lanes > 1]


def fused_step(x, y):
    x = x.detach().requires_grad_()
    z = backlit.where(y > 0, x / (y * y + 1), x * 2).tanh()
    return z.detach(), *backlit.autograd.grad(z.sum(), x)


@functools.cache
def group_kernels():
    x, y = backlit.ones(2, 40_000, device="cuda")
    with rehearsal() as kernels:
        backlit.compile(fused_step)(x, y)
    return list(kernels)
