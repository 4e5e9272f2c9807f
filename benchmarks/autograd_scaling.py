"""Show autograd's use of memory: `python benchmarks/autograd_scaling.py`. Exits 1 on a miss."""

import gc
import sys

from contenders import resident_mib

import backlit
from backlit import _core, nn
from backlit.utils.checkpoint import checkpoint_sequential


def peak_tensor_mib(work):
    """Return how far the memory of tensors rises during `work()`."""
    _core.reset_peak_memory()
    before = _core.memory_use()[0]
    work()
    return (_core.memory_use()[1] - before) / 2**20


def checkpointing_halves_the_peak():
    layers = nn.Sequential(*(nn.Sequential(nn.Linear(64, 64), nn.Tanh()) for _ in range(64)))
    x = backlit.randn(2048, 64)
    plain = peak_tensor_mib(lambda: layers(x).sum().backward())
    layers.zero_grad()
    saving = peak_tensor_mib(
        lambda: checkpoint_sequential(layers, 8, x, use_reentrant=False).sum().backward()
    )
    print(f"64 layers: a peak of {plain:.1f} MiB, and {saving:.1f} MiB in 8 checkpoints")
    return saving <= plain / 2


def memory_is_flat_without_the_collector():
    model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4))
    optimizer = backlit.optim.Adam(model.parameters())

    def sizes_after(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            x, y = backlit.randn(4, 8), backlit.randint(4, (4,))
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
        return _core.memory_use()[0], resident_mib()

    gc.disable()
    before, after = sizes_after(1000), sizes_after(100_000)
    gc.enable()
    tensors, process = after[0] - before[0], after[1] - before[1]
    print(f"100,000 steps: tensors grew by {tensors} bytes, the process by {process:.2f} MiB")
    return tensors == 0 and process < 1


if __name__ == "__main__":
    backlit.manual_seed(0)
    # Flatness goes first, before there is freed memory in which a leak could hide.
    checks = (memory_is_flat_without_the_collector, checkpointing_halves_the_peak)
    missed = [check.__name__ for check in checks if not check()]
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)
