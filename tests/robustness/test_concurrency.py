"""Training among Python's threads and after a fork gives the very bits that it gives alone."""

import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import backlit
from backlit import nn


@pytest.fixture(autouse=True)
def busy_pool():
    threads, interval = backlit.get_num_threads(), sys.getswitchinterval()
    backlit.set_num_threads(3)
    sys.setswitchinterval(1e-4)
    yield
    backlit.set_num_threads(threads)
    sys.setswitchinterval(interval)


def train(seed):
    """Return a model's trained weights. Its tensors are large enough for the pool's threads."""
    generator = backlit.Generator().manual_seed(seed)
    model = nn.Sequential(
        *(nn.Conv2d(2, 8, 3, padding=1), nn.BatchNorm2d(8), nn.GELU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(512, 128), nn.LayerNorm(128), nn.Tanh(), nn.Linear(128, 10)),
    )
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.2, generator=generator)
    optimizer = backlit.optim.Adam(model.parameters())
    for _ in range(3):
        images = backlit.randn(64, 2, 16, 16, generator=generator)
        labels = backlit.randint(10, (64,), generator=generator)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    return b"".join(value.numpy().tobytes() for value in model.state_dict().values())


def test_a_run_repeats_bit_for_bit():
    assert train(0) == train(0) != train(1)


def test_eight_threads_train_at_once():
    with ThreadPoolExecutor(8) as threads:
        together = list(threads.map(train, range(8)))
    assert together == [train(seed) for seed in range(8)]


def test_threads_add_to_one_gradient():
    weight = backlit.zeros(200_000, requires_grad=True)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda _: (weight * 2).sum().backward(), range(200)))
    assert weight.grad.min() == weight.grad.max() == 400


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_in_the_middle_of_threaded_work_trains():
    expected, done = train(0), threading.Event()

    def keep_the_pool_busy():
        square = backlit.ones(300, 300)
        while not done.is_set():
            square @ square

    worker = threading.Thread(target=keep_the_pool_busy)
    worker.start()
    try:
        with multiprocessing.get_context("fork").Pool(3) as children:
            assert children.map_async(train, [0] * 3).get(timeout=120) == [expected] * 3
    finally:
        done.set()
        worker.join()
