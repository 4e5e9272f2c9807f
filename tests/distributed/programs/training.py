"""Checks DistributedDataParallel against one process that sees the whole batch."""

import contextlib
import copy
import os
from functools import partial

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
assert_close = partial(torch.testing.assert_close, rtol=0, atol=1e-5)
torch.manual_seed(0)
X, Y = torch.randn(32, 2, 5), torch.randn(32, 3)


def network(seed, *middle):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Conv1d(2, 4, 3), *middle, nn.Tanh(), nn.Flatten(), nn.Linear(12, 3))


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for x, y in batches:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
    return getattr(model, "module", model).state_dict()


def shards(batches):
    return [(x[rank::size], y[rank::size]) for x, y in batches]


def check_environment():
    assert os.environ["RANK"] == os.environ["LOCAL_RANK"] == str(rank)
    assert torch.get_num_threads() * size <= max(size, os.cpu_count())


def check_training_with_loader_workers():
    data = TensorDataset(X, Y)
    loader = DataLoader(
        data, 8 // size, sampler=DistributedSampler(data, shuffle=False), num_workers=1
    )
    wanted = train(network(0), [*DataLoader(data, 8)] * 2)
    model = DDP(network(rank), bucket_cap_mb=1e-5)
    assert_close(train(model, [*loader, *loader]), wanted)


def check_buckets_leave_during_backward():
    model = DDP(network(0), bucket_cap_mb=1e-6)
    sent = []
    model.module[0].register_forward_hook(
        lambda module, args, out: (
            out.register_hook(lambda _: sent.append(model._reducer._sent)) and None
        )
    )
    model(X).sum().backward()
    assert sent == [2]


def check_batch_norm():
    batches = [(X, Y)] * 3
    synced = nn.SyncBatchNorm.convert_sync_batchnorm(network(rank, nn.BatchNorm1d(4)))
    assert_close(train(DDP(synced), shards(batches)), train(network(0, nn.BatchNorm1d(4)), batches))
    local = DDP(network(rank, nn.BatchNorm1d(4)))
    train(local, shards(batches))
    dist.all_gather(outputs := list(torch.empty(size, 32, 3)), local.eval()(X))
    assert outputs[0].equal(outputs[rank])


def check_accumulation_and_penalties():
    def loss(model, x):
        out = model(x := x.clone().requires_grad_())
        (slope,) = torch.autograd.grad(out.sum(), x, create_graph=True)
        return out.square().mean() + slope.square().mean()

    alone, model = network(0), copy.deepcopy(DDP(network(0)))
    for half, scope in (X[:16], model.no_sync), (X[16:], contextlib.nullcontext):
        loss(alone, half).backward()
        with scope():
            loss(model, half[rank::size]).backward()
        same = torch.allclose(model.module[0].bias.grad, alone[0].bias.grad, atol=1e-5)
        assert same == (scope is contextlib.nullcontext)


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.head = nn.Linear(3, 3), nn.Linear(3, 3)

    def forward(self, x, cut):
        features = self.trunk(x)
        if cut:
            features = features.detach()
        return {"out": self.head(features)}


def check_unused_parameters():
    model = DDP(Branches(), find_unused_parameters=True)
    model(Y, cut=True)["out"].sum().backward()
    assert model.module.trunk.bias.grad is None
    model(Y, cut=rank != 1)["out"].sum().backward()
    assert_close(model.module.trunk.bias.grad, model.module.head.weight.sum(0) * len(Y) / size)

    strict = DDP(Branches())
    with pytest.raises(RuntimeError, match=r"on rank 1: `trunk.weight`, `trunk.bias`") as error:
        strict(Y, cut=rank == 1)["out"].sum().backward()
    assert "features.detach()" in str(error.value), error.value
    strict(Y, cut=False)["out"].sum().backward()


def check_different_models_are_refused():
    with pytest.raises(
        RuntimeError, match=r"rank 0 has `weight` \(\[2, 3\].*rank 1 has .*\[3, 3\]"
    ):
        DDP(nn.Linear(3, 2 + (rank == 1)))
    with pytest.raises(RuntimeError, match="rank 1 has nothing"):
        DDP(nn.Linear(3, 2, bias=rank != 1))


for name, check in list(globals().items()):
    if name.startswith("check_"):
        check()
print("passed")
