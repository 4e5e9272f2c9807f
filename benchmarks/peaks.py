"""The machine's measured peaks, and the least time in which they allow each large workload."""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple


class Peaks(NamedTuple):
    threads: int
    flops: float
    bytes_per_second: float


def measure_peaks(threads):
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder, "peak"), Path(__file__).with_name("peak.cpp")
        options = "-std=c++17", "-O3", "-march=native", "-ffp-contract=fast", "-pthread"
        subprocess.run([os.environ.get("CXX", "c++"), *options, source, "-o", program], check=True)
        return Peaks(threads, *map(float, subprocess.check_output([program, str(threads)]).split()))


def _training_flops(first_layer, later_layers):
    """Each multiply-add recurs in two gradients, except that the data needs none."""
    return 2 * (2 * first_layer + 3 * later_layers)


def _mlp_large(k):
    batch, hidden = int(256 * k), int(1024 * k)
    return _training_flops(batch * 784 * hidden, batch * hidden * (hidden + 10))


def _cnn(k):
    batch = c = int(32 * k)
    later = 9 * (16 * 16 * c * 2 * c + 8 * 8 * 2 * c * 4 * c) + 64 * c * 10
    return _training_flops(batch * 9 * 32 * 32 * 3 * c, batch * later)


def _transformer(k):
    length, width = int(128 * k), 4 * int(32 * k)
    block = 12 * width * width + length * width  # The causal mask hides half of the attention.
    return _training_flops(0, 8 * length * (4 * block + width * 256))


_FLOPS = {"mlp_large": _mlp_large, "cnn": _cnn, "transformer": _transformer}


def least_seconds(workload, k, peaks):
    """Return the time of a step at the peak that bounds it, or None where overhead does."""
    if workload == "elementwise":  # Two arrays read and one written.
        return 12 * int(4_000_000 * k) / peaks.bytes_per_second
    return _FLOPS[workload](k) / peaks.flops if workload in _FLOPS else None
