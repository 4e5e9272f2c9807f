"""With the same seed, samplers and loaders yield what PyTorch's do, and use up the same draws."""

import collections
import random

import numpy as np
import pytest
import torch

import backlit


def rows(lib):
    return lib.utils.data.TensorDataset(lib.arange(22.0).view(11, 2), lib.arange(11))


class Noisy:
    def __init__(self, lib):
        self.lib = lib

    def __len__(self):
        return 7

    def __getitem__(self, index):
        return index, self.lib.rand(2), random.random(), np.random.rand()


def stream(lib):
    class Uneven(lib.utils.data.IterableDataset):
        def __iter__(self):
            worker = lib.utils.data.get_worker_info().id
            return iter(range(100 * worker, 100 * worker + 3 + 4 * worker))

    return Uneven()


ORDERS = {
    "shuffled": lambda lib, d, g: d.DataLoader(rows(lib), 4, True, generator=g),
    "unbatched": lambda lib, d, g: d.DataLoader(rows(lib), None, True, generator=g),
    "split": lambda lib, d, g: d.DataLoader(d.random_split(rows(lib), [0.7, 0.3], g)[0], 3),
    "workers": lambda lib, d, g: d.DataLoader(Noisy(lib), 2, True, num_workers=2, generator=g),
    "persistent": lambda lib, d, g: d.DataLoader(
        Noisy(lib), 2, True, num_workers=2, persistent_workers=True, generator=g
    ),
    "stream": lambda lib, d, g: d.DataLoader(stream(lib), 2, num_workers=2, generator=g),
    "replacement": lambda lib, d, g: d.RandomSampler(range(9), True, 40, g),
    "oversampled": lambda lib, d, g: d.RandomSampler(range(9), False, 20, g),
    "subset": lambda lib, d, g: d.SubsetRandomSampler([4, 8, 15, 16], g),
    "weighted": lambda lib, d, g: d.WeightedRandomSampler([1, 5, 2, 2], 9, generator=g),
    "padded-rank": lambda lib, d, g: d.DistributedSampler(range(10), 4, 3, seed=2),
    "trimmed-rank": lambda lib, d, g: d.DistributedSampler(range(10), 4, 1, drop_last=True),
}


def plain(value):
    if isinstance(value, dict):
        return type(value), {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [plain(item) for item in value]
    if isinstance(value, torch.Tensor | backlit.Tensor):
        return value.numpy().dtype, value.tolist()
    return value


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("own_generator", [False, True])
@pytest.mark.parametrize("name", ORDERS)
def test_two_epochs(name, own_generator):
    def epochs(lib):
        lib.manual_seed(3)
        generator = lib.Generator().manual_seed(5) if own_generator else None
        order = ORDERS[name](lib, lib.utils.data, generator)
        seen = [[item for item in order] for _ in range(2)]  # noqa: C416 (a stream has no len)
        return plain([seen, lib.rand(1), lib.rand(1, generator=generator)])

    assert epochs(backlit) == epochs(torch)


Point = collections.namedtuple("Point", "x y")


@pytest.mark.parametrize(
    "sample",
    [
        1,
        2.5,
        True,
        "text",
        np.float32(1),
        np.float64(1),
        np.ones((2, 3), np.int16),
        (1, "a"),
        Point(1, [2.0]),
        collections.OrderedDict(a={"b": np.ones(2)}),
    ],
    ids=repr,
)
def test_collation(sample):
    for function, argument in (("default_collate", [sample] * 2), ("default_convert", sample)):
        ours, theirs = (getattr(lib.utils.data, function)(argument) for lib in (backlit, torch))
        assert plain(ours) == plain(theirs)
