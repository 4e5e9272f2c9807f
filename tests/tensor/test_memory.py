"""Large buffers share cached pages, whatever their sizes, and never each other's."""

import random

import pytest

import backlit
from backlit import _core

MIB = 2**20


def buffer(size, value=0):
    return backlit.full((size,), value, dtype=backlit.uint8)


def test_live_buffers_never_overlap():
    rng, live = random.Random(0), {}
    for turn in range(600):
        size = rng.choice([130_000, 140_000, MIB, 3 * MIB]) + rng.randrange(9000)
        live[rng.randrange(12)] = buffer(size, turn % 256), turn % 256
        tensor, value = rng.choice(list(live.values()))
        assert tensor.min() == value == tensor.max()


@pytest.mark.own_allocator
def test_memory_that_served_one_size_serves_another():
    def held():
        live, _, cached = _core.memory_use()
        return live + cached

    buffer(96 * MIB)
    before = held()
    for count in (48, 3, 24, 1):
        pieces = [buffer(96 * MIB // count) for _ in range(count)]
        assert held() <= before
        del pieces
