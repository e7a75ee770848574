"""JAX models made of contractions and convolutions, in many layouts and element types.

python benchmarks/peers.py benchmarks/contraction_models.py [NAME]...
"""

import jax
import jax.numpy as jnp
import numpy as np
from awkward_models import WORKLOADS as EVERY_MODEL
from awkward_models import integers, model, normal
from jax import lax

_OTHERS = set(EVERY_MODEL)

NHWC, NCHW = ("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")


def conv(x, w, layout, stride=1, padding="SAME", groups=1, dilation=1):
    strides, dilations = ((step,) * (x.ndim - 2) for step in (stride, dilation))
    return lax.conv_general_dilated(x, w, strides, padding, None, dilations, layout, groups)


# Products.


@model((37, 601), (601, 333), (333,), (333, 77), (77,))
def ragged_mlp(x, w1, b1, w2, b2):
    return jax.nn.relu(x @ w1 + b1) @ w2 + b2


@model((96, 384), (1024, 384), (1024, 384), (384, 1024))
def gated_mlp(x, gate, up, down):
    return (jax.nn.silu(0.05 * x @ gate.T) * (x @ up.T)) @ down.T


@model((2, 6, 197, 48), (2, 6, 197, 48), (2, 6, 197, 48))
def attention(q, k, v):
    return jax.nn.softmax(q @ k.mT * 48**-0.5) @ v


@model((3, 700), (700, 1100), (900, 1100))
def few_rows(x, w1, w2):
    return jnp.tanh(0.03 * x @ w1) @ w2.T


@model((3001, 45))
def covariance(x):
    x = x - x.mean(0)
    return x.T @ x


@model((500, 7, 9), (500, 9, 5))
def small_batches(a, b):
    return a @ b


@model((4, 49, 96), (49, 200), (200, 49))
def token_mixer(x, w1, w2):
    return x + jnp.einsum("bhc,ht->btc", jax.nn.relu(jnp.einsum("btc,th->bhc", x, w1)), w2)


# Convolutions.


@model((1, 48, 28, 28), (48, 48, 3, 3), (48, 1, 1), (48, 48, 3, 3))
def nchw_block(x, w1, b1, w2):
    return jax.nn.relu(conv(jax.nn.relu(conv(x, w1, NCHW) + b1), w2, NCHW) + x)


@model((1, 256, 7, 7), (64, 256, 1, 1), (64, 64, 3, 3), (256, 64, 1, 1))
def nchw_bottleneck(x, *weights):
    y = x
    for w in weights:
        y = jax.nn.relu(conv(y, w, NCHW))
    return x + y


@model((1, 3, 112, 112), (32, 3, 7, 7))
def nchw_stem(x, w):
    return jax.nn.relu(conv(x, w, NCHW, 2))


@model((1, 72, 30, 30), (72, 1, 5, 5), (40, 72, 1, 1))
def nchw_separable(x, depthwise, pointwise):
    return conv(jax.nn.relu(conv(x, depthwise, NCHW, groups=72)), pointwise, NCHW)


@model((2, 45, 45, 3), (3, 3, 3, 24), (3, 3, 24, 40), (3, 3, 40, 100))
def nhwc_strided(x, *weights):
    for w in weights:
        x = jax.nn.relu(conv(x, w, NHWC, 2))
    return x


@model((1, 14, 14, 192), (3, 3, 192, 256))
def nhwc_deep(x, w):
    return jax.nn.relu(conv(x, w, NHWC))


@model((1, 27, 27, 96), (3, 3, 12, 96))
def nhwc_grouped(x, w):
    return jax.nn.relu(conv(x, w, NHWC, groups=8))


@model((1, 1000, 40), (5, 40, 56), (3, 56, 40))
def dilated_1d(x, w1, w2):
    layout = ("NWC", "WIO", "NWC")
    return x + conv(jax.nn.relu(conv(x, w1, layout, dilation=2)), w2, layout, dilation=4)


@model((4, 16, 16, 16), (3, 3, 16, 32), (3, 3, 32, 32))
def conv_gradients(x, *weights):
    def loss(w1, w2):
        return (conv(jax.nn.relu(conv(x, w1, NHWC)), w2, NHWC) ** 2).mean()

    return jax.grad(loss, (0, 1))(*weights)


# Other element types.


@model(normal(150, 300, dtype=np.float64), normal(300, 250, dtype=np.float64))
def f64_product(a, b):
    return a @ b


@model(normal(128, 512, dtype=jnp.bfloat16), normal(512, 384, dtype=jnp.bfloat16))
def bf16_product(a, b):
    return jnp.matmul(a, b, preferred_element_type=np.float32)


@model(normal(128, 512, dtype=np.float16), normal(512, 384, dtype=np.float16))
def f16_product(a, b):
    return a @ b


@model(integers(256, 128, 512, dtype=np.int8), integers(256, 512, 384, dtype=np.int8))
def int8_product(a, b):
    return jnp.matmul(a, b, preferred_element_type=np.int32)


WORKLOADS = {name: make for name, make in EVERY_MODEL.items() if name not in _OTHERS}
