"""The sampler that shares a dataset out among the processes of a job."""

import importlib
import itertools
from collections.abc import Iterator, Sized

import backlit
from backlit.utils.data.sampler import Sampler, batch_count, permutation


class DistributedSampler(Sampler[int]):
    """Every `num_replicas`-th index from `rank` on; both default to the process group's.

    All ranks get equally many: the first indices repeat, or with `drop_last` the last are left
    out. Call `set_epoch` before each epoch, or all epochs have the same order.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if num_replicas is None or rank is None:
            # Looked up on demand: `distributed` is a higher room.
            job = importlib.import_module("backlit.distributed")
            num_replicas = job.get_world_size() if num_replicas is None else num_replicas
            rank = job.get_rank() if rank is None else rank
        if not 0 <= rank < num_replicas:
            raise ValueError(f"Invalid rank {rank}: it must be from 0 to {num_replicas - 1}")
        self.dataset, self.num_replicas, self.rank = dataset, num_replicas, rank
        self.shuffle, self.seed, self.drop_last, self.epoch = shuffle, seed, drop_last, 0
        self.num_samples = batch_count(len(dataset), num_replicas, drop_last)
        self.total_size = self.num_samples * num_replicas

    def __iter__(self) -> Iterator[int]:
        order = list(range(len(self.dataset)))
        if self.shuffle:
            order = permutation(len(order), backlit.Generator().manual_seed(self.seed + self.epoch))
        return itertools.islice(
            itertools.cycle(order), self.rank, self.total_size, self.num_replicas
        )

    def __len__(self) -> int:
        return self.num_samples

    def set_epoch(self, epoch: int) -> None:
        """Choose the order, which is the same on every rank."""
        self.epoch = epoch
