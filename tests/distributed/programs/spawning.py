"""Starts its own ranks, in each way that PyTorch's programs do."""

import os
import signal
import time

import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing as mp


def work(rank, totals, fault=None):
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")
    dist.init_process_group("gloo", rank=rank, world_size=2)
    dist.all_reduce(total := torch.tensor(rank + 1.0))
    totals[rank] += total
    if fault and rank == 0:
        time.sleep(600)
    if fault == "raise":
        raise KeyError("lost")
    if fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    dist.destroy_process_group()


def fill(index, layer):
    torch.nn.init.constant_(layer.weight, 7)


def statuses_of_plain_processes(*args):
    processes = [mp.get_context("fork").Process(target=work, args=(r, *args)) for r in (0, 1)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


if __name__ == "__main__":
    totals = torch.zeros(2)
    mp.spawn(work, (totals,), nprocs=2)
    assert totals.tolist() == [3, 3]
    assert statuses_of_plain_processes(totals) == [0, 0] and totals.tolist() == [6, 6]
    assert statuses_of_plain_processes(totals, "kill") == [1, -signal.SIGKILL]
    with pytest.raises(mp.ProcessRaisedException, match=r"(?s)Process 1 .*KeyError: 'lost'"):
        mp.spawn(work, (totals, "raise"), nprocs=2)
    with pytest.raises(mp.ProcessExitedException, match="process 1 terminated with signal SIGKILL"):
        mp.start_processes(work, (totals, "kill"), nprocs=2, start_method="fork")

    layer = torch.nn.Linear(2, 1).share_memory()
    mp.spawn(fill, (layer,))
    assert layer.weight.tolist() == [[7, 7]]
    print("passed")
