"""Random matrices, and programs that factor them."""

import numpy as np

import insitu

from .arrays import text_of

RNG = np.random.default_rng(0)


def normal(shape, dtype=np.float32):
    real, imaginary = RNG.normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def adjoint(a):
    return a.conj().mT


def conditioned(shape, dtype, condition, is_definite=False):
    u, _, vh = np.linalg.svd(normal(shape, np.result_type(dtype, np.float64)), full_matrices=False)
    values = np.geomspace(1, 1 / condition, min(shape[-2:]))
    return (u * values @ (adjoint(u) if is_definite else vh)).astype(dtype)


def build(function, inputs, dynamic=(), **options):
    return insitu.compile(text_of(function, inputs, dynamic), heap=False, **options)


def assert_as_jax(jax, function, *inputs, program=None):
    found = (program or insitu.jit(function))(*inputs)
    for ours, theirs in zip(*map(jax.tree.leaves, (found, jax.jit(function)(*inputs)))):
        np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=2e-4)
