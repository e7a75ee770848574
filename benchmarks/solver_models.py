"""JAX models that factor matrices and solve systems.

python benchmarks/peers.py benchmarks/solver_models.py [NAME]...
"""

import jax
import jax.numpy as jnp
from awkward_models import WORKLOADS as EVERY_MODEL
from awkward_models import model
from jax import lax

_OTHERS = set(EVERY_MODEL)


def regular(a):
    return a + 8 * a.shape[-1] ** 0.5 * jnp.eye(a.shape[-1])


@model((150, 150))
def lu(a):
    return lax.linalg.lu(a)[0]


@model((512, 512))
def cholesky(a):
    return jnp.linalg.cholesky(regular(a))


@model((512, 512), (512, 8))
def solve(a, b):
    return jnp.linalg.solve(regular(a), b)


@model((128, 128))
def inverse(a):
    return jnp.linalg.inv(regular(a))


@model((500, 3, 3))
def small_inverses(a):
    return jnp.linalg.inv(regular(a))


@model((3, 2000), (2000, 1))
def tridiagonal(diagonals, b):
    return lax.linalg.tridiagonal_solve(diagonals[0], diagonals[1] + 5, diagonals[2], b)


@model((48, 48))
def exponential(a):
    return jax.scipy.linalg.expm(a / 4)


@model((200, 200))
def qr(a):
    return jnp.linalg.qr(a)[0]


@model((200, 200))
def matrix_sine(a):
    values, vectors = jnp.linalg.eigh(a / 16)
    return vectors * jnp.sin(values) @ vectors.T


@model((120, 60))
def pseudoinverse(a):
    return jnp.linalg.pinv(a)


@model((200, 6, 6))
def small_singular_values(a):
    return jnp.linalg.svdvals(a)


WORKLOADS = {name: make for name, make in EVERY_MODEL.items() if name not in _OTHERS}
