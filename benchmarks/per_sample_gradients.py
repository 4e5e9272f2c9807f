"""Time `vmap(grad(f))` and its kin beside PyTorch: `python benchmarks/per_sample_gradients.py`."""

import timeit

import torch

import backlit


def per_sample(library, model, inputs):
    parameters = {name: value.detach() for name, value in model.named_parameters()}
    labels = library.randint(10, inputs.shape[:1])

    def loss(parameters, input, label):
        scores = library.func.functional_call(model, parameters, input.unsqueeze(0))
        return library.nn.functional.cross_entropy(scores, label.unsqueeze(0))

    gradients = library.vmap(library.func.grad(loss), (None, 0, 0))
    return lambda: gradients(parameters, inputs, labels)


def mlp(library, features, width):
    nn = library.nn
    hidden = nn.Linear(features, width), nn.ReLU(), nn.Linear(width, width), nn.Tanh()
    return nn.Sequential(*hidden, nn.Linear(width, 10))


def cnn(library):
    nn = library.nn
    hidden = nn.Conv2d(1, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 16, 3), nn.ReLU()
    return nn.Sequential(*hidden, nn.Flatten(), nn.Linear(16 * 5 * 5, 10))


def derivative(library, transform):
    model, x = mlp(library, 16, 32).requires_grad_(False), library.randn(16)
    function = getattr(library.func, transform)(model)
    return lambda: function(x)


WORKLOADS = {
    "per-sample, MLP 16-32-32-10, 64 samples": lambda lib: per_sample(
        lib, mlp(lib, 16, 32), lib.randn(64, 16)
    ),
    "per-sample, MLP 128-128-128-10, 128 samples": lambda lib: per_sample(
        lib, mlp(lib, 128, 128), lib.randn(128, 128)
    ),
    "per-sample, CNN on 16x16, 32 samples": lambda lib: per_sample(
        lib, cnn(lib), lib.randn(32, 1, 16, 16)
    ),
    "jacrev of the small MLP": lambda lib: derivative(lib, "jacrev"),
    "jacfwd of the small MLP": lambda lib: derivative(lib, "jacfwd"),
    "hessian of the small MLP": lambda lib: derivative(lib, "hessian"),
}

if __name__ == "__main__":
    print(f"{'':<46}{'PyTorch':>10}{'backlit':>10}{'speed':>8}")
    for name, make in WORKLOADS.items():
        calls = make(torch), make(backlit)
        # The two take turns, so that a busy machine slows both alike.
        rounds = [[timeit.timeit(call, number=3) / 3 for call in calls] for _ in range(20)]
        theirs, ours = map(min, zip(*rounds, strict=True))
        print(f"{name:<46}{theirs * 1e6:>8.0f}us{ours * 1e6:>8.0f}us{theirs / ours:>7.2f}x")
