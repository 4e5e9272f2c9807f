"""Trains from the checkpoint at a path, if there is one. With "kill", rank 1 dies in epoch 2."""

import os
import signal
import sys

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler

dist.init_process_group("gloo")
torch.manual_seed(0)
path, data = sys.argv[1], torch.randn(16, 3)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 3))
optimizer, first = torch.optim.Adam(model.parameters(), lr=0.1), 0
if os.path.exists(path):
    weights, moments, first = torch.load(path)
    model.load_state_dict(weights)
    optimizer.load_state_dict(moments)

loader = DataLoader(data, 4, sampler=DistributedSampler(data), num_workers=1)
for epoch in range(first, 4):
    loader.sampler.set_epoch(epoch)
    for x in loader:
        optimizer.zero_grad()
        (model(x) - x).square().mean().backward()
        optimizer.step()
        if "kill" in sys.argv and (epoch, dist.get_rank()) == (2, 1):
            os.kill(os.getpid(), signal.SIGKILL)
    if dist.get_rank() == 0:
        torch.save((model.state_dict(), optimizer.state_dict(), epoch + 1), path)
if dist.get_rank() == 0:
    print(f"from epoch {first}:", model.module.weight.tolist())
