"""Races backlit against eager PyTorch on a GPU, and checks that both compute the same.

    python benchmarks/gpu_race.py [--scale 0.25]

Each library runs in a process of its own, so that they share no memory pool.
"""

import argparse
import importlib
import json
import statistics
import subprocess
import sys
import time

from workloads import Source, classifier

WARM_UP, TIMED = 3, 20


def mlp(torch, source, scale):
    width, nn = max(int(4096 * scale), 2), torch.nn
    hidden = [layer for _ in range(4) for layer in (nn.Linear(width, width), nn.ReLU())]
    model = nn.Sequential(*hidden, nn.Linear(width, 10)).cuda()
    inputs, labels = source.normal(width, width).cuda(), source.labels(10, width).cuda()
    return classifier(torch, source, model, inputs, labels)


def pointwise(torch, source, scale):
    side = max(int(8192 * scale), 2)
    x, bias = (source.normal(*shape).cuda().requires_grad_() for shape in ((side, side), (side,)))

    def step():
        x.grad = bias.grad = None
        loss = ((x + bias).tanh() * x.sigmoid() + torch.nn.functional.gelu(x)).mean()
        loss.backward()
        with torch.no_grad():
            bias.sub_(bias.grad)
        return loss.detach()

    return step


def small_mlp(torch, source, scale):
    """Kernels this short show the cost of starting one."""
    return mlp(torch, source, scale / 64)


WORKLOADS = (mlp, pointwise, small_mlp)


def measure(library, scale):
    torch = importlib.import_module(library)
    results = {}
    for workload in WORKLOADS:
        step, times = workload(torch, Source(torch), scale), []
        losses = [step().item() for _ in range(WARM_UP)]
        for _ in range(TIMED):
            start = time.perf_counter()
            step()
            torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
        results[workload.__name__] = statistics.median(times), losses[-1]
    return torch.cuda.get_device_name(), results


def in_own_process(library, scale):
    command = [sys.executable, __file__, "--scale", str(scale), "--only", library]
    run = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if run.returncode:
        sys.exit(f"{library} could not run on a GPU")
    return json.loads(run.stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the sides of tensors")
    parser.add_argument("--only", choices=["backlit", "torch"], help="time one library, as JSON")
    options = parser.parse_args()
    if options.only:
        return print(json.dumps(measure(options.only, options.scale)))
    (name, ours), (_, theirs) = (in_own_process(lib, options.scale) for lib in ("backlit", "torch"))
    print(f"{name}\n{'workload':<12}{'backlit ms':>12}{'PyTorch ms':>12}{'speed':>8}")
    for workload, (seconds, loss) in ours.items():
        their_seconds, their_loss = theirs[workload]
        ratio = their_seconds / seconds
        print(f"{workload:<12}{seconds * 1e3:>12.3f}{their_seconds * 1e3:>12.3f}{ratio:>7.2f}x")
        if not abs(loss - their_loss) <= 1e-3 * abs(their_loss):
            sys.exit(f"{workload}: the loss is {loss}, but PyTorch's is {their_loss}")


if __name__ == "__main__":
    main()
