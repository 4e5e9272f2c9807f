"""Library kernels that find elements, or fold them into the places found."""

from typing import Any


def nonzero(xp: Any, input: Any) -> Any:
    """Return a row of indices for each element that is not zero."""
    if input.ndim == 0:
        return xp.empty((int(bool(input)), 0), "int64")
    return xp.stack(xp.nonzero(input), axis=1)


def scatter_combine(xp: Any, input: Any, dim: int, index: Any, src: Any, reduce: str) -> Any:
    """Fold each element of `src` into the place along `dim` that `index` gives for it."""
    out = input.copy()
    places = list(xp.indices(index.shape, sparse=True))
    places[dim] = index
    # NumPy has a quick path for one flat index.
    flat = sum(p * (s // out.itemsize) for p, s in zip(places, out.strides, strict=True))
    fold = {"prod": xp.multiply, "amax": xp.maximum, "amin": xp.minimum}[reduce]
    fold.at(out.reshape(-1), flat.reshape(-1), src.reshape(-1))
    return out
