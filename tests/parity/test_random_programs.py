"""A quick share of the random programs."""

import pytest
from parity.random_programs import difference


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("first", range(0, 1500, 250))
def test_random_programs_agree(first):
    for seed in range(first, first + 250):
        assert (found := difference(seed)) is None, found
