"""The kernels that take a short cut for one layout or dtype agree with NumPy on it."""

import numpy as np
import pytest

import backlit


@pytest.mark.parametrize("shape", [(4, 4), (5, 7), (33, 130), (131, 18)])
def test_transposed_copies(shape):
    values = np.arange(np.prod(shape), dtype="int32").reshape(shape)
    np.testing.assert_array_equal(backlit.tensor(values).t().contiguous(), values.T)


@pytest.mark.parametrize("dtype", [backlit.float16, backlit.bfloat16])
def test_every_half_converts_alike_in_vectors_and_alone(dtype):
    halves = backlit.arange(-(2**15), 2**15).short().view(dtype)
    wide = halves.float()
    np.testing.assert_array_equal(wide, halves.double().float())
    midpoints = wide[:-1] / 2 + wide[1:] / 2
    for values in wide, midpoints, midpoints * (1 + 2**-20):
        one_by_one = backlit.stack((values, values), 1)[:, 0].to(dtype)
        np.testing.assert_array_equal(values.to(dtype).float(), one_by_one.float())


@pytest.mark.parametrize("dtype", [backlit.float16, backlit.float32, backlit.float64])
@pytest.mark.parametrize(
    "part",
    [np.s_[:], np.s_[:, ::2], np.s_[::3, 1:], np.s_[:, :7], np.s_[:, 3:200:9], np.s_[None, ::2]],
)
def test_sums_of_strided_and_narrow_inputs(dtype, part):
    values = np.random.default_rng(0).integers(-3, 4, (700, 301))
    x = backlit.tensor(values, dtype=dtype)[part]
    assert x.sum() == x.mT.sum() == values[part].sum()
    assert x.mean().item() == pytest.approx(values[part].mean(), rel=1e-3)
    assert x.sum((-2, -1), True).shape == (1,) * x.ndim


@pytest.mark.parametrize("bad", [-1, 4, 2**62])
@pytest.mark.parametrize("dim", [0, 1])
def test_gather_and_scatter_name_a_bad_index(bad, dim):
    x, index = backlit.ones(4, 4), backlit.tensor([[0, 1], [bad, 2]])
    for places in index, index[:, :1].expand(2, 2):
        with pytest.raises(RuntimeError, match=f"index {bad} is out of bounds"):
            x.gather(dim, places)
        with pytest.raises(RuntimeError, match=f"index {bad} is out of bounds"):
            x.scatter_add(dim, places, x)
