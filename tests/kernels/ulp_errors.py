"""Print, as JSON, the worst error of each vector function in units in the last place.

The reference is NumPy or SciPy in a wider type. `test_vector_math.py` runs this at each level.
"""

import json
import math

import numpy as np
import scipy.special

import backlit

UNARY = "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh sqrt floor ceil trunc round"
INVERSE = "sin cos tan sinh cosh tanh"
REFERENCES = {
    **{name: getattr(np, name) for name in UNARY.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in INVERSE.split()},
    "erf": scipy.special.erf,
    "erfc": scipy.special.erfc,
    "atan2": np.arctan2,
    "pow": np.power,
    "fmod": np.fmod,
    "hypot": np.hypot,
}
BINARY = {"atan2", "pow", "fmod", "hypot"}


def arguments(dtype, count):
    """Return pairs from the whole range, from where the functions bend, and of special values."""
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    special = np.array([0, 0.5, 1, 2, 3, limits.max, limits.tiny, limits.tiny / 8, np.inf, np.nan])
    special = np.concatenate([special, -special])
    patterns = rng.integers(0, 256, (2, count * limits.bits // 8), np.uint8).view(dtype)
    first = [np.repeat(special, len(special)), patterns[0], np.arange(count) * (math.pi / 2)]
    second = [np.tile(special, len(special)), patterns[1], np.ones(count)]
    for scale in (0.3, 1, 4, 12, 1.25 * math.log(limits.max)):
        first.append(rng.uniform(-scale, scale, count))
        second.append(np.round(rng.uniform(-30, 30, count) * 2) / 2)
    # Adding zero quiets the signalling NaNs among the bit patterns, and leaves -0.0 alone.
    return [np.concatenate(parts).astype(dtype) + dtype(-0.0) for parts in (first, second)]


def worst_error(got, exact):
    """Return the largest error; a wrong NaN, infinity or sign of zero is an infinite one."""
    rounded = exact.astype(got.dtype)
    unit = np.spacing(np.minimum(np.abs(rounded), np.finfo(got.dtype).max / 2))
    error = np.where(np.isfinite(rounded), np.abs(got - exact) / unit, np.inf)
    error[got == rounded] = 0
    error[np.isnan(error) | (np.signbit(got) != np.signbit(rounded))] = np.inf
    error[np.isnan(got) & np.isnan(rounded)] = 0
    return float(error.max())


def measure(dtype, wider, count):
    pair = arguments(dtype, count)
    for name, reference in REFERENCES.items():
        if wider is np.longdouble and name.startswith("erf"):
            continue  # SciPy has no wider form, and these two are libm's.
        operands = pair if name in BINARY else pair[:1]
        got = getattr(backlit, name)(*map(backlit.from_numpy, operands)).numpy()
        exact = reference(*(operand.astype(wider) for operand in operands))
        yield f"{name}-{dtype.__name__}", worst_error(got, exact)


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        errors = dict(measure(np.float32, np.float64, 40_000))
        if np.finfo(np.longdouble).eps < np.finfo(np.float64).eps:
            errors.update(measure(np.float64, np.longdouble, 4_000))
    print(json.dumps(errors))
