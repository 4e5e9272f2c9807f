"""Reading batches from a dataset, the same way in a worker as in the main process."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import backlit
from backlit import Tensor
from backlit.utils.data._utils.collate import default_collate
from backlit.utils.data.dataset import IterableDataset, Subset, TensorDataset, samples_at
from backlit.utils.data.sampler import in_batches


@dataclass
class Fetcher:
    """What a loader does between choosing indices and handing over a batch."""

    dataset: Any
    collate: Callable[[Any], Any]
    batched: bool
    batch_size: Any
    drop_last: bool

    def start_epoch(self) -> Callable[[Any], Any]:
        """Return a function from a request to a batch. A spent stream raises StopIteration."""
        if not isinstance(self.dataset, IterableDataset):
            return self._fetch
        stream: Iterator[Any] = iter(self.dataset)
        if self.batched:
            stream = in_batches(stream, self.batch_size, self.drop_last)
        return lambda request: self.collate(next(stream))

    def _fetch(self, request: Any) -> Any:
        if not self.batched:
            return self.collate(self.dataset[request])
        if self.collate is default_collate and (rows := _gather_rows(self.dataset, request)):
            return rows
        return self.collate(samples_at(self.dataset, request))


def _gather_rows(dataset: Any, indices: Any) -> list[Tensor] | None:
    """Take the batch of a TensorDataset with one gather for each tensor, not one for each row."""
    source, subsets = dataset, []
    while type(source) is Subset:
        subsets.append(source)
        source = source.dataset
    if type(source) is not TensorDataset or type(indices) is not list:
        return None
    if any(type(tensor) is not Tensor or tensor.requires_grad for tensor in source.tensors):
        return None
    for subset in subsets:
        indices = [subset.indices[index] for index in indices]
    if set(map(type, indices)) != {int} or min(indices) < 0 or max(indices) >= len(source):
        return None
    rows = backlit.tensor(indices, device="cpu")
    return [tensor.index_select(0, rows.to(tensor.device)) for tensor in source.tensors]
