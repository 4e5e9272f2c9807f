"""The workloads of workloads.py as a JAX user would write them, on the same numbers.

Each returns its state and `advance(state) -> (state, result)`, which is jitted whole, with the
state donated. Loops are `lax.scan`, and images have their channels last, as XLA prefers.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


class Source:
    """Draws what `workloads.Source` draws, if asked in the same order."""

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def normal(self, *shape, scale=1.0):
        return jnp.asarray((self.rng.standard_normal(shape) * scale).astype(np.float32))

    def labels(self, classes, *shape):
        return jnp.asarray(self.rng.integers(0, classes, shape))

    def weight(self, *shape):
        return self.normal(*shape, scale=np.prod(shape[1:]) ** -0.5)

    def linear(self, inputs, outputs):
        return self.weight(outputs, inputs).T, jnp.zeros(outputs)


def linear(layer, x):
    return x @ layer[0] + layer[1]


def new_norm(width):
    return jnp.ones(width), jnp.zeros(width)


def normalised(layer, x, axes):
    mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    return (x - mean) * lax.rsqrt(variance + 1e-5) * layer[0] + layer[1]


def cross_entropy(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


def adam(loss, params, data, decay=0.0, lr=1e-4):
    def advance(state):
        params, mean, square, count, data = state
        value, grads = jax.value_and_grad(loss)(params, *data)
        count += 1
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, grads)
        square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, square, grads)
        size, correction = lr / (1 - 0.9**count), (1 - 0.999**count) ** -0.5

        def update(p, m, v):
            return p * (1 - lr * decay) - size * m / (jnp.sqrt(v) * correction + 1e-8)

        return (jax.tree.map(update, params, mean, square), mean, square, count, data), value

    mean, square = (jax.tree.map(jnp.zeros_like, params) for _ in range(2))
    return (params, mean, square, jnp.zeros(()), data), advance


def mlp(batch, inputs, hidden):
    source = Source()
    data = source.normal(batch, inputs), source.labels(10, batch)
    params = [source.linear(*s) for s in ((inputs, hidden), (hidden, hidden), (hidden, 10))]

    def loss(params, x, y):
        for layer in params[:-1]:
            x = jax.nn.relu(linear(layer, x))
        return cross_entropy(linear(params[-1], x), y)

    return adam(loss, params, data)


def scalar_chain(k):
    def chain(a):
        return lax.scan(lambda x, _: (jnp.tanh(x * a + 0.1) + a, None), a, length=int(250 * k))[0]

    return jnp.float32(0.5), lambda a: (1.1 - a, jax.grad(chain)(1.1 - a))


def pendulum(k):
    def loss(params, start):
        def tick(state, _):
            angle, speed = state[:, 0], state[:, 1]
            pull = -params[0] * jnp.sin(angle) - params[1] * speed
            return state + 0.01 * jnp.stack([speed, pull], 1), None

        return (lax.scan(tick, start, length=100)[0] ** 2).mean()

    def advance(state):
        params, start = state[0], 0.3 - state[1]
        return (params, start), jax.grad(loss)(params, start)

    return (jnp.array([9.8, 0.1]), Source().normal(int(8 * k), 2)), advance


def mlp_small(k):
    return mlp(int(32 * k), 64, int(64 * k))


def pinn(k):
    source, width = Source(), int(32 * k)
    params = [source.linear(*s) for s in ((1, width), (width, width), (width, 1))]

    def loss(params, x):
        def u(x):
            return linear(params[2], jnp.tanh(linear(params[1], jnp.tanh(linear(params[0], x)))))

        def slope(f):
            return lambda x: jax.jvp(f, (x,), (jnp.ones_like(x),))[1]

        return ((slope(slope(u))(x) + u(x) - jnp.sin(x)) ** 2).mean()

    return adam(loss, params, (source.normal(int(128 * k), 1),))


def gru_by_hand(k):
    source, n = Source(), int(32 * k)
    params = [source.normal(n, 3 * n, scale=n**-0.5) for _ in range(2)]

    def loss(params, xs):
        def cell(h, x):
            (xr, xz, xn), (hr, hz, hn) = (
                jnp.split(v, 3, 1) for v in (x @ params[0], h @ params[1])
            )
            z = jax.nn.sigmoid(xz + hz)
            return (1 - z) * jnp.tanh(xn + jax.nn.sigmoid(xr + hr) * hn) + z * h, None

        return (lax.scan(cell, jnp.zeros((8, n)), xs)[0] ** 2).mean()

    def advance(state):
        params, xs = state
        value, grads = jax.value_and_grad(loss)(params, xs)
        return (jax.tree.map(lambda p, g: p - 0.01 * g, params, grads), xs), value

    return (params, source.normal(50, 8, n)), advance


def elementwise(k):
    source, n = Source(), int(4_000_000 * k)
    s, a = (jax.nn.sigmoid(source.normal(n)) for _ in range(2))

    def advance(state):
        s, a, _ = state
        a = a.at[:: n // 16].set(1 - a[:: n // 16])
        grad = jax.grad(lambda s: jnp.tanh(s / (a + s - a * s)).sum())(s)
        # The whole gradient is kept, or XLA would compute only the elements that are compared.
        return (s, a, grad), grad[:: n // 16]

    return (s, a, jnp.zeros(n)), advance


def mlp_large(k):
    return mlp(int(256 * k), 784, int(1024 * k))


def cnn(k):
    source, batch, c = Source(), int(32 * k), int(32 * k)
    data = source.normal(batch, 3, 32, 32).transpose(0, 2, 3, 1), source.labels(10, batch)
    sizes = (3, c), (c, 2 * c), (2 * c, 4 * c)
    blocks = [(source.weight(o, i, 3, 3).transpose(2, 3, 1, 0), new_norm(o)) for i, o in sizes]

    def loss(params, x, y):
        for filters, norm in params[0]:
            layouts = "NHWC", "HWIO", "NHWC"
            x = lax.conv_general_dilated(x, filters, (1, 1), "SAME", dimension_numbers=layouts)
            x = jax.nn.relu(normalised(norm, x, (0, 1, 2)))
            half = x.shape[1] // 2
            x = x.reshape(batch, half, 2, half, 2, -1).max((2, 4))
        return cross_entropy(linear(params[1], x.transpose(0, 3, 1, 2).reshape(batch, -1)), y)

    return adam(loss, (blocks, source.linear(4 * c * 16, 10)), data)


def transformer(k):
    source = Source()
    batch, length, width, heads, vocab = 8, int(128 * k), 4 * int(32 * k), 4, 256
    sizes = (width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)
    embedding = source.weight(vocab, width)
    blocks = [
        (new_norm(width), new_norm(width), *(source.linear(*s) for s in sizes)) for _ in range(4)
    ]
    params = embedding, blocks, source.linear(width, vocab)
    data = source.labels(vocab, batch, length), source.labels(vocab, batch * length)

    def loss(params, tokens, y):
        x = params[0][tokens.reshape(-1)]
        for norm1, norm2, qkv, out, up, down in params[1]:
            parts = jnp.split(linear(qkv, normalised(norm1, x, -1)), 3, -1)
            q, key, v = (p.reshape(batch, length, heads, -1) for p in parts)
            mixed = jax.nn.dot_product_attention(q, key, v, is_causal=True)
            x += linear(out, mixed.reshape(-1, width))
            x += linear(down, jax.nn.gelu(linear(up, normalised(norm2, x, -1)), approximate=False))
        return cross_entropy(linear(params[2], x), y)

    return adam(loss, params, data, decay=0.01)


def jitted_step(name, k):
    """Return the `step` of the workload called `name`."""
    state, advance = globals()[name](k)
    advance = jax.jit(advance, donate_argnums=0)
    jax.block_until_ready(state)

    def step():
        nonlocal state
        state, result = advance(state)
        return result

    return step
