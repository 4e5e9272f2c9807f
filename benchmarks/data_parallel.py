"""Samples a second on the race's CNN: one rank against two, each of one thread, and PyTorch's DDP.

    python benchmarks/data_parallel.py

Each rank keeps the race's batch. The machine needs two idle cores.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BATCH, WARM_UP_STEPS = 32, 5


def time_steps(steps, meeting):
    """Run as a rank, where `torch` may mean backlit, and print the job's samples a second."""
    import torch
    import torch.distributed as dist
    import workloads

    dist.init_process_group(
        "gloo",
        f"file://{meeting}",
        rank=int(os.environ["RANK"]),
        world_size=int(os.environ["WORLD_SIZE"]),
    )
    classifier = workloads.classifier

    def replicated(torch, source, model, x, y):
        if dist.get_world_size() > 1:
            model = torch.nn.parallel.DistributedDataParallel(model)
        return classifier(torch, source, model, x, y)

    workloads.classifier = replicated
    step = workloads.WORKLOADS["cnn"][1](torch, 1)
    for _ in range(WARM_UP_STEPS):
        step()
    dist.barrier()
    start = time.perf_counter()
    for _ in range(steps):
        step()
    dist.barrier()
    if dist.get_rank() == 0:
        print(BATCH * dist.get_world_size() * steps / (time.perf_counter() - start))
    dist.destroy_process_group()


def measure(library, ranks, steps):
    """Return the samples a second of one job."""
    loopback = dict.fromkeys(["GLOO_SOCKET_IFNAME", "HYDRA_IFACE", "UCX_NET_DEVICES"], "lo")
    shared = {**os.environ, **loopback, "OMP_NUM_THREADS": "1", "WORLD_SIZE": str(ranks)}
    with tempfile.TemporaryDirectory() as folder:
        program = [__file__, f"--steps={steps}", f"--meeting={Path(folder) / 'meeting'}"]
        if library == "backlit":
            commands = [["-m", "backlit.distributed.run", f"--nproc-per-node={ranks}", *program]]
        else:
            commands = [program] * ranks
        processes = [
            subprocess.Popen(
                [sys.executable, *command],
                env={**shared, "RANK": str(rank)},
                stdout=subprocess.PIPE,
            )
            for rank, command in enumerate(commands)
        ]
        printed = [process.communicate()[0] for process in processes]
    return float(printed[0].split()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=40, help="timed steps of each job")
    parser.add_argument("--rounds", type=int, default=3, help="jobs of each kind, in turn")
    parser.add_argument("--meeting", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.meeting:
        time_steps(options.steps, options.meeting)
        return
    jobs = [(library, ranks) for library in ("backlit", "torch") for ranks in (1, 2)]
    rounds = [[measure(*job, options.steps) for job in jobs] for _ in range(options.rounds)]
    rates = dict(zip(jobs, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    for (library, ranks), rate in rates.items():
        print(f"{library:8} {ranks} rank(s) {rate:8.0f} samples/s  {rate / rates[library, 1]:.2f}x")
    print(f"two ranks: backlit at {rates['backlit', 2] / rates['torch', 2]:.2f}x PyTorch on gloo")


if __name__ == "__main__":
    main()
