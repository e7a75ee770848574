"""The default choices on open sizes."""

import numpy as np
import pytest
from support.differential import assert_same, reference
from support.open_networks import generate

import insitu

SIZES = [(0, 5, 3), (2, 0, 3), (1, 3, 0), (1, 1, 1), (3, 2, 7), (1, 53, 5), (2, 7, 37)]


@pytest.mark.parametrize("seed", range(8))
def test_random_networks(seed):
    text, arguments = generate(seed)
    program = insitu.compile(text, optimize=["speed", "memory"][seed % 2], check=seed % 3 == 0)
    for sizes in SIZES:
        assert_same(program(*arguments(*sizes)), reference(text, arguments(*sizes)))


def exported(function, *shapes):
    jax = pytest.importorskip("jax")
    scope = jax.export.SymbolicScope()
    types = [
        jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, scope=scope), np.float32)
        for shape in shapes
    ]
    text = jax.export.export(jax.jit(function))(*types).mlir_module()
    return insitu.compile(text, target="x86-64-v3", threads=1)


def arena(program, *shapes):
    return program.sizes(*(np.zeros(shape, np.float32) for shape in shapes)).arena_bytes


def test_strips_keep_the_arena_from_growing_with_an_open_size():
    program = exported(lambda x, up, down: abs(x @ up) @ down, "b, 32", "32, 512", "512, 32")
    weights = (32, 512), (512, 32)
    assert arena(program, (1000, 32), *weights) == arena(program, (9000, 32), *weights)


def test_joined_loops_write_straight_into_the_result():
    program = exported(lambda x: x - x.sum((0, 2, 3), keepdims=True), "b, 5, h, w")
    assert arena(program, (9, 5, 101, 103)) < 1024


def test_a_stencil_in_a_loop_reads_its_padding_in_place():
    jax = pytest.importorskip("jax")

    def step(_, x):
        padded = jax.numpy.pad(x, 1)
        return padded[2:, 1:-1] - padded[1:-1, :-2]

    program = exported(lambda x: jax.lax.fori_loop(0, 20, step, x), "h, w")
    assert arena(program, (500, 500)) < 2.1 * 500 * 500 * 4  # What the loop reads, and writes.
