"""Trains a small network with `insitu.jit`. Needs the `jax` extra.

python examples/jax_training.py
"""

import jax
import jax.numpy as jnp
import numpy as np

import insitu


def loss(params, x, y):
    hidden = jnp.tanh(x @ params["inner"] + params["bias"])
    return jnp.mean((hidden @ params["outer"] - y) ** 2)


@insitu.jit(donate_argnames="params")  # The new parameters take the place of the old ones.
def step(params, x, y, rate):
    value, grads = jax.value_and_grad(loss)(params, x, y)
    return jax.tree.map(lambda p, g: p - rate * g, params, grads), value


rng = np.random.default_rng(0)
shapes = {"inner": (1, 32), "bias": (32,), "outer": (32, 1)}
params = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
x = np.linspace(-3, 3, 128, dtype=np.float32)[:, None]
y = np.sin(x)

for count in range(2001):
    params, value = step(params, x, y, rate=0.02)
    if count % 500 == 0:
        print(f"step {count:4}: loss {value:.4f}")

(program,) = step.programs
print(f"one compilation, with an arena of {program.arena_bytes} bytes")
