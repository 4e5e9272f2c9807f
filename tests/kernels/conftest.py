"""Runs a test on one thread and on several."""

import pytest

import backlit


@pytest.fixture(params=[1, 3], ids="{}-threads".format)
def threads(request):
    before = backlit.get_num_threads()
    backlit.set_num_threads(request.param)
    yield request.param
    backlit.set_num_threads(before)
