"""The thread pool: its size, and its work across forks and among Python's threads."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import backlit
from backlit.nn import functional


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


def test_results_do_not_depend_on_which_thread_takes_shared_work(threads):
    backlit.manual_seed(0)
    a, b = backlit.randn(301, 600), backlit.randn(600, 290)
    images, filters = backlit.randn(9, 16, 20, 20), backlit.randn(40, 16, 3, 3)
    heads = backlit.randn(3, 5, 70, 16)

    def results(_):
        leaves = [each.clone().requires_grad_() for each in (a, b, images, filters, heads)]
        left, right, pixels, weights, query = leaves
        outs = [
            (left @ right).tanh(),
            functional.max_pool2d(functional.conv2d(pixels, weights), 2),
            functional.scaled_dot_product_attention(query, query, query, is_causal=True),
        ]
        return [*outs, *backlit.autograd.grad(outs, leaves, outs)]

    wanted = results(None)
    # A caller that finds the pool in use does all its work alone.
    with ThreadPoolExecutor(2) as callers:
        for got in [*map(results, range(5)), *callers.map(results, range(6))]:
            assert all(map(backlit.equal, got, wanted))
