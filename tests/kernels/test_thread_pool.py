"""The thread pool: its size, and its work across forks and among Python's threads."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import backlit


def output_of(program, **variables):
    environment = {key: value for key, value in os.environ.items() if key != "OMP_NUM_THREADS"}
    command = [sys.executable, "-W", "ignore", "-c", program]
    return subprocess.check_output(command, env=environment | variables, text=True, timeout=60)


def test_omp_num_threads_sets_the_size():
    program = "import backlit; print(backlit.get_num_threads())"
    assert output_of(program, OMP_NUM_THREADS="5") == "5\n"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_default_size_follows_affinity():
    program = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import backlit
print(backlit.get_num_threads())
"""
    assert output_of(program) == "1\n"


def test_a_forked_child_gets_working_threads():
    program = """
import os, backlit
ones = backlit.ones(1_000_000)
ones.sum()
if os.fork() == 0:
    os._exit(ones.sum().item() != 1_000_000)
print(os.wait()[1], ones.sum().item())
"""
    assert output_of(program, OMP_NUM_THREADS="4") == "0 1000000.0\n"


def test_results_repeat_when_callers_compete_for_the_pool(threads):
    values = backlit.arange(400_000.0).sin()
    with ThreadPoolExecutor(4) as callers:
        sums = set(callers.map(lambda _: values.sum().item(), range(200)))
    assert sums == {values.sum().item()}
