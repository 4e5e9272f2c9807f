"""The sampled factorisations are exact on a matrix whose rank they cover."""

import pytest

import backlit
from backlit.testing import assert_close


@pytest.mark.parametrize("shape", [(9, 5), (5, 9)])
def test_a_low_rank_matrix_is_recovered(shape):
    matrix = backlit.randn(2, shape[0], 2).double() @ backlit.randn(2, 2, shape[1]).double()
    u, s, v = backlit.svd_lowrank(matrix + 1, 3, M=matrix.new_ones(()))
    assert_close(u @ s.diag_embed() @ v.mT, matrix)
    centred = matrix - matrix.mean(-2, True)
    assert_close(backlit.pca_lowrank(matrix, 2)[1], backlit.linalg.svdvals(centred)[:, :2])
    with pytest.raises(ValueError, match="from 0 to 5"):
        backlit.pca_lowrank(matrix, 6)
