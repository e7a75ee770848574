"""JAX models at sizes and in layouts that suit no vector width.

python benchmarks/peers.py benchmarks/awkward_models.py [NAME]...
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

WORKLOADS = {}


def model(*specs):
    """Each spec is an argument, or the shape of one that holds normal samples in f32."""

    def register(function):
        def make():
            rng = np.random.default_rng(0)
            arrays = (
                rng.standard_normal(spec, np.float32) if isinstance(spec, tuple) else spec
                for spec in specs
            )
            return function, tuple(arrays)

        WORKLOADS[function.__name__] = make
        return function

    return register


def integers(high, *shape, dtype=np.int32):
    return np.random.default_rng(1).integers(high, size=shape).astype(dtype)


def normal(*shape, dtype):
    return np.random.default_rng(2).standard_normal(shape).astype(dtype)


def standardize(x, axes):
    return (x - x.mean(axes, keepdims=True)) * lax.rsqrt(x.var(axes, keepdims=True) + 1e-5)


# Reductions.


@model((517, 763))
def column_softmax(x):
    return jax.nn.softmax(x, axis=0)


@model((9001, 21), integers(21, 9001))
def cross_entropy(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


@model((3, 131, 1001), (3, 131, 1001), (1001,))
def rms_norm(x, residual, gain):
    x = x + residual
    return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gain, x


@model((2, 29, 31, 96), (96,), (96,))
def group_norm(x, scale, bias):
    return jax.nn.silu(
        standardize(x.reshape(2, 29, 31, 8, 12), (1, 2, 4)).reshape(x.shape) * scale + bias
    )


@model((7, 37, 27, 27), (37, 1, 1), (37, 1, 1))
def batch_norm(x, scale, bias):
    return jax.nn.relu(standardize(x, (0, 2, 3)) * scale + bias)


@model((33, 301, 45))
def middle_sums(x):
    return x.sum(1), jnp.abs(x).max(0)


@model((301, 1003))
def argmax(x):
    return x.argmax(1), x.argmin(0)


@model((203, 1001))
def cumsum(x):
    return x.cumsum(1), x.cumsum(0)


@model((501, 3), (501,))
def n_body(positions, masses):
    apart = positions[None] - positions[:, None]
    inverse = lax.rsqrt((apart * apart).sum(-1) + 0.01)
    return (apart * (masses * inverse**3)[..., None]).sum(1)


@model((2003, 19), (13, 19))
def k_means(points, centres):
    nearest = ((points[:, None] - centres) ** 2).sum(-1).argmin(1)
    sums = jax.ops.segment_sum(points, nearest, 13)
    return sums / jnp.maximum(jnp.bincount(nearest, length=13), 1)[:, None]


@model((3, 19, 57, 57))
def pooling(x):
    window, strides = (1, 1, 3, 3), (1, 1, 2, 2)
    largest = lax.reduce_window(x, -jnp.inf, lax.max, window, strides, "SAME")
    return largest + lax.reduce_window(x, 0.0, lax.add, window, strides, "SAME") / 9


@model((37, 2003))
def top_k(x):
    return tuple(lax.top_k(x, 5))


# Gathers, scatters and layouts.


@model((5003, 100), integers(5003, 7, 129), (129, 100))
def embedding(table, tokens, positions):
    return standardize(table[tokens] * 10 + positions, -1)


@model((5003, 72), integers(5003, 257, 23), (257, 23))
def embedding_bag(table, tokens, weights):
    return (table[tokens] * weights[..., None]).sum(1)


@model((1001, 50), integers(1001, 6007), integers(997, 6007)[::-1].copy())
def scatter_add(nodes, senders, receivers):
    return jnp.zeros_like(nodes).at[receivers].add(nodes[senders])


@model((257, 7, 80), (257, 1, 40), (257, 1, 40))
def rotary(x, cos, sin):
    low, high = jnp.split(x, 2, -1)
    return jnp.concatenate([low * cos - high * sin, high * cos + low * sin], -1)


@model((257, 7, 80), (257, 1, 40), (257, 1, 40))
def rotary_pairs(x, cos, sin):
    even, odd = x[..., ::2], x[..., 1::2]
    return jnp.stack([even * cos - odd * sin, odd * cos + even * sin], -1).reshape(x.shape)


@model((3, 67, 45, 35), (35,))
def transposes(x, bias):
    return (x + bias).transpose(0, 3, 1, 2), x.transpose(0, 2, 1, 3)


# Stencils.


@model((10007,))
def heat_1d(u):
    return lax.fori_loop(
        0, 60, lambda _, u: u + 0.2 * (jnp.roll(u, 1) - 2 * u + jnp.roll(u, -1)), u
    )


@model((37, 41, 43))
def heat_3d(u):
    def step(_, u):
        p, inner = jnp.pad(u, 1), slice(1, -1)
        sides = p[2:, inner, inner] + p[:-2, inner, inner] + p[inner, 2:, inner]
        sides += p[inner, :-2, inner] + p[inner, inner, 2:] + p[inner, inner, :-2]
        return 0.4 * u + 0.1 * sides

    return lax.fori_loop(0, 10, step, u)


@model((131, 157), (131, 157))
def gray_scott(u, v):
    def laplacian(x):
        return sum(jnp.roll(x, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * x

    def step(_, fields):
        u, v = fields
        growth = u * v * v
        return u + 0.16 * laplacian(u) - growth + 0.04 * (1 - u), v + 0.08 * laplacian(
            v
        ) + growth - 0.1 * v

    return lax.fori_loop(0, 20, step, (jax.nn.sigmoid(u), 0.2 * jax.nn.sigmoid(v)))


@model((151, 203))
def wave(u):
    def step(_, fields):
        before, u = fields
        sides = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        return u, u.at[1:-1, 1:-1].set(1.2 * u[1:-1, 1:-1] - before[1:-1, 1:-1] + 0.2 * sides)

    return lax.fori_loop(0, 30, step, (u, u))[1]


# Loops and updates.


@model((50, 5, 37), (37, 3 * 75), (75, 3 * 75))
def gru(xs, w_x, w_h):
    def step(h, x):
        (xr, xz, xn), (hr, hz, hn) = jnp.split(x @ w_x, 3, -1), jnp.split(h @ w_h, 3, -1)
        r, z = jax.nn.sigmoid(0.1 * (xr + hr)), jax.nn.sigmoid(0.1 * (xz + hz))
        h = (1 - z) * jnp.tanh(0.1 * (xn + r * hn)) + z * h
        return h, h

    return lax.scan(step, jnp.zeros((5, 75)), xs)[1]


@model((400, 11), (11, 11))
def viterbi(emissions, transitions):
    def step(scores, emission):
        paths = scores[:, None] + transitions
        return paths.max(0) + emission, paths.argmax(0)

    return lax.scan(step, jnp.zeros(11), emissions)


@model((1000, 3), (3, 3))
def attitude(rates, start):
    def step(rotation, rate):
        x, y, z = 0.01 * rate
        rotation = rotation @ jnp.array([[1, -z, y], [z, 1, -x], [-y, x, 1]])
        return rotation / jnp.linalg.norm(rotation, axis=0), rotation[0]

    return lax.scan(step, start, rates)


@model((301, 777), (301, 777), (301, 777), (301, 777))
def adam(weights, gradient, mean, spread):
    gradient = gradient / jnp.maximum(jnp.linalg.norm(gradient), 1)
    mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * spread**2 + 0.001 * gradient**2
    return weights - 1e-3 * mean / (jnp.sqrt(square) + 1e-8), mean, square


# Other element types, and other functions.


@model(
    integers(256, 401, 999, dtype=np.int8),
    integers(256, 401, 999, dtype=np.int8).T.reshape(401, 999),
    (999,),
)
def int8_add(a, b, scales):
    return jnp.clip(jnp.round((a.astype(np.int32) + b) * scales), -128, 127).astype(np.int8)


@model(normal(301, 1026, dtype=jnp.bfloat16))
def bf16_swiglu(x):
    gate, value = jnp.split(x, 2, -1)
    return jax.nn.silu(gate) * value


@model(normal(203, 501, dtype=np.float64))
def f64_logsumexp(x):
    return jax.nn.logsumexp(x, 1), jnp.tanh(x)


@model((100003,), (100003,))
def black_scholes(moneyness, log_time):
    spot, spread = 1.5 + jnp.tanh(moneyness), 0.3 * jnp.exp(0.5 * log_time)
    d = jnp.log(spot) / spread + spread / 2
    return spot * (1 + lax.erf(d * 0.5**0.5)) - 1 - lax.erf((d - spread) * 0.5**0.5)


@model((100003,), (100003,))
def oscillators(phase, drive):
    return jnp.sin(phase) * jax.nn.softplus(drive) + jnp.cos(3 * phase)


@model((211, 1500), (211, 1500))
def activations(x, y):
    return jax.nn.mish(x) * jax.nn.elu(y) + jax.nn.gelu(x, approximate=False) * jax.nn.hard_swish(y)


@model((5, 97, 97), integers(97, 5) + 1)
def masked_softmax(scores, lengths):
    keep = jnp.tri(97, dtype=bool) & (jnp.arange(97) < lengths[:, None, None])
    return jax.nn.softmax(jnp.where(keep, 0.2 * scores, -1e9))


@model((301, 700), (301, 700), (700,))
def norm_gradient(x, cotangent, gain):
    return jax.vjp(lambda x, gain: standardize(x, -1) * gain, x, gain)[1](cotangent)


@model((6, 2, 48), (6, 777, 48), (6, 777, 48), (6, 1, 48), np.array(500, np.int32))
def grouped_decode(queries, keys, values, new, position):
    keys = lax.dynamic_update_slice(keys, new, (0, position, 0))
    scores = jnp.einsum("hgd,hkd->hgk", queries, keys) / 7
    weights = jax.nn.softmax(jnp.where(jnp.arange(777) <= position, scores, -jnp.inf))
    return weights @ values, keys


@model((200, 48), (200, 48), (48, 16), (200, 16), (200, 16))
def state_space(xs, steps, decay, inputs, outputs):
    def step(state, item):
        x, dt, b, c = item
        state = jnp.exp(-dt[:, None] * jnp.abs(decay)) * state + (dt * x)[:, None] * b
        return state, state @ c

    return lax.scan(step, jnp.zeros((48, 16)), (xs, jax.nn.softplus(steps), inputs, outputs))[1]


@model((2, 30), (30,))
def pendulums(start, lengths):
    def slope(y):
        return jnp.stack([y[1], -jnp.sin(y[0]) * (1 + lengths**2) - 0.5 * y[1]])

    def step(y, _):
        a = slope(y)
        b = slope(y + 0.005 * a)
        c = slope(y + 0.005 * b)
        return y + 0.01 / 6 * (a + 2 * b + 2 * c + slope(y + 0.01 * c)), y[0]

    return lax.scan(step, start, length=300)[1]


@model((95, 110))
def conjugate_gradient(b):
    def apply(x):
        p = jnp.pad(x, 1)
        return 4.5 * x - p[2:, 1:-1] - p[:-2, 1:-1] - p[1:-1, 2:] - p[1:-1, :-2]

    def step(_, state):
        x, r, p, norm = state
        q = apply(p)
        alpha = norm / (p * q).sum()
        x, r = x + alpha * p, r - alpha * q
        return x, r, r + (r * r).sum() / norm * p, (r * r).sum()

    return lax.fori_loop(0, 20, step, (0 * b, b, b, (b * b).sum()))[0]


@model((90, 130))
def sinkhorn(cost):
    def step(_, potentials):
        f = -jax.nn.logsumexp(potentials[1] - cost, 1)
        return f, -jax.nn.logsumexp(f[:, None] - cost, 0)

    return lax.fori_loop(0, 15, step, (jnp.zeros(90), jnp.zeros(130)))


@model((301, 403))
def sobel(image):
    p = jnp.pad(image, 1, "edge")
    across, down = p[:, 2:] - p[:, :-2], p[2:] - p[:-2]
    x = across[2:] + 2 * across[1:-1] + across[:-2]
    y = down[:, 2:] + 2 * down[:, 1:-1] + down[:, :-2]
    return jnp.sqrt(x * x + y * y)


@model((131, 7, 66), (131, 1, 66), (131, 1, 66))
def rotate_half(x, cos, sin):
    return x * cos + jnp.concatenate([-x[..., 33:], x[..., :33]], -1) * sin


@model(integers(256, 241, 317, 3, dtype=np.uint8))
def to_planes(image):
    return ((image / 255 - jnp.array([0.4, 0.5, 0.6])) * 4).transpose(2, 0, 1)


@model((50021, 3))
def unit_vectors(x):
    return x / jnp.linalg.norm(x, axis=1, keepdims=True)


@model((3, 50257))
def long_softmax(x):
    return jax.nn.softmax(x)


@model((15, 61, 67))
def upsample(x):
    return jnp.repeat(jnp.repeat(x, 2, 1), 2, 2)


@model((301, 703))
def mirror(x):
    return x[::-1, ::-1] + x


@model((251, 509))
def dropout(x):
    return jnp.where(jax.random.bernoulli(jax.random.key(0), 0.9, x.shape), x / 0.9, 0)


@model((127, 131), (99, 101), (99, 101))
def warp(image, down, across):
    places = [64 + 15 * down, 64 + 15 * across]
    return jax.scipy.ndimage.map_coordinates(image, places, 1, mode="nearest")


@model((251, 1001), integers(1001, 251))
def loss_gradient(logits, labels):
    def loss(logits):
        return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, 1001)).sum(-1).mean()

    return jax.value_and_grad(loss)(logits)


@model((61, 997))
def sort(x):
    return jnp.sort(x)


@model((255, 510))
def position_table(x):
    angles = jnp.arange(255.0)[:, None] * 10000 ** (-jnp.arange(255) / 255)
    return x + 0.01 * jnp.stack([jnp.sin(angles), jnp.cos(angles)], -1).reshape(x.shape)
