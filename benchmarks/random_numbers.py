"""Time random draws beside PyTorch's: `python benchmarks/random_numbers.py`."""

import timeit

import torch

import backlit

DRAWS = {
    "rand": lambda library, x: library.rand(len(x)),
    "randn": lambda library, x: library.randn(len(x)),
    "randint": lambda library, x: library.randint(1000, x.shape),
    "randperm": lambda library, x: library.randperm(len(x)),
    "bernoulli_(p)": lambda library, x: library.empty_like(x).bernoulli_(0.9),
    "bernoulli(x)": lambda library, x: x.bernoulli(),
    "exponential_": lambda library, x: library.empty_like(x).exponential_(),
    "multinomial": lambda library, x: x.multinomial(1),
    "poisson": lambda library, x: library.poisson(x),
}
SIZES = (100, 1_000_000)


def seconds(draw, library, size):
    x = library.rand(size)
    return min(timeit.repeat(lambda: draw(library, x), number=max(1, 20_000 // size), repeat=5))


if __name__ == "__main__":
    print(f"{'speed over PyTorch':<20}" + "".join(f"{size:>12,}" for size in SIZES))
    for name, draw in DRAWS.items():
        ratios = [seconds(draw, torch, size) / seconds(draw, backlit, size) for size in SIZES]
        print(f"{name:<20}" + "".join(f"{ratio:>11.1f}x" for ratio in ratios))
