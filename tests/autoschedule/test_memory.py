"""Strips, borders and the order of ops keep values, and leave less to plan."""

import random

import numpy as np
import pytest
from support import networks, programs
from support.bufferized import check_native
from support.differential import assert_preserved, assert_same, reference
from support.native import program_of
from support.tools import require_module

import insitu
from insitu import targets
from insitu.autoschedule import borders, order
from insitu.autoschedule.steps import Steps
from insitu.autoschedule.strips import Strips
from insitu.dialects import linalg
from insitu.errors import InputError
from insitu.pipeline import stages
from insitu.pipeline.settings import Options
from insitu.schedule.nest import Nest
from insitu.syntax import parse_module

TINY_CACHES = targets.host()._replace(l1_bytes=256, l2_bytes=1024)
STEPS = Steps(TINY_CACHES, strict_fp=False)


def structured(module):
    return list(filter(linalg.is_structured, module.walk()))


def check_strips(seed):
    def strips(module):
        rng = random.Random(seed)
        root = Nest(structured(module)[-1])
        if root.parallels:
            loop = rng.choice(root.parallels[:2])
            Strips(loop, rng.randrange(1, root.sizes[loop]), rng.choice([3, 99])).apply(
                [root], STEPS
            )

    assert_preserved(*networks.generate(seed), strips)


def check_borders(seed):
    def cut_up(module):
        for op in reversed(structured(module)):
            if op.parent:
                borders.read_through_padding(Nest(op), STEPS)

    return assert_preserved(*networks.generate(seed), cut_up)


def check_natively(seed, pooled=False):
    text, inputs = networks.generate(seed, pooled)
    options = Options(TINY_CACHES, check=True, saves_memory=seed % 4 > 0)
    program = program_of(stages.lower(parse_module(text), options), options)
    assert_same(program(*inputs), reference(text, inputs), text)


@pytest.mark.parametrize("seed", range(40))
def test_strips_of_any_size_and_length(seed):
    check_strips(seed)


@pytest.mark.parametrize("seed", range(25))
def test_strips_along_a_reduction(seed):
    def strips(module):
        rng, root = random.Random(seed), Nest(structured(module)[-1])
        for loop in root.reductions[:1]:
            Strips(loop, rng.randrange(1, root.sizes[loop]), rng.choice([3, 99])).apply(
                [root], STEPS
            )

    assert_preserved(*networks.generate(seed, pooled=True), strips)
    if seed < 4:
        check_natively(seed, pooled=True)


def test_borders():
    cut = [check_borders(seed) for seed in range(30)]
    assert sum(any(op.name == "tensor.insert_slice" for op in m.walk()) for m in cut) >= 5


@pytest.mark.parametrize("seed", range(10))
def test_the_whole_pipeline_with_tiny_caches(seed):
    check_natively(seed)


def check_order(seed):
    def reorder(module):
        for block in [b for op in module.walk()[1:] for r in op.regions for b in r.blocks]:
            if block.parent_op.name in ("func.func", "scf.for", "scf.if"):
                order.lower_peak(block, targets.Costs(negligible_bytes=0))

    program = programs.generate(seed)
    assert_preserved(program.text, program.inputs, reorder)


@pytest.mark.parametrize("seed", range(40))
def test_any_program_may_be_reordered(seed):
    check_order(seed)


def test_a_cheap_value_may_be_used_in_another_block():
    t = "tensor<64x64xf32>"
    text = f"""
    func.func @main(%a: {t}) -> ({t}, {t}) {{
      %e = tensor.empty() : {t}
      %cheap = linalg.add ins(%a, %a : {t}, {t}) outs(%e : {t}) -> {t}
      %p = linalg.matmul ins(%cheap, %a : {t}, {t}) outs(%a : {t}) -> {t}
      %q = linalg.matmul ins(%p, %p : {t}, {t}) outs(%a : {t}) -> {t}
      %r = linalg.matmul ins(%q, %q : {t}, {t}) outs(%cheap : {t}) -> {t}
      cf.br ^next
    ^next:
      return %cheap, %r : {t}, {t}
    }}"""
    inputs = [np.eye(64, dtype=np.float32)]
    assert_preserved(
        text, inputs, lambda module: order.lower_peak(module.body.first.body, targets.Costs())
    )


def compiled(function, *shapes, **options):
    """The program of a JAX function for AVX-512, after the host's has given JAX's values."""
    jax = require_module("jax")
    inputs = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes]
    text = jax.jit(function).lower(*inputs).as_text()
    program = insitu.compile(text, check=True, **options)
    for actual, expected in zip(program(*inputs), jax.tree.leaves(function(*inputs)), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())
    return insitu.compile(text, target="x86-64-v4", check=True, **{"threads": 1} | options)


def convolve(x, w):
    from jax import lax

    return lax.conv_general_dilated(
        x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def test_an_epilogue_that_is_cut_at_borders_still_overwrites_its_dying_input():
    def pooled(x):
        lax, shape = require_module("jax").lax, ((1, 3, 3, 1), (1, 1, 1, 1), "SAME")
        largest = lax.reduce_window(x, -np.inf, lax.max, *shape)
        return largest + lax.reduce_window(x, 0.0, lax.add, *shape) / 9

    assert compiled(pooled, (1, 48, 48, 16), threads=1).arena_bytes < 48 * 48 * 16 * 4 // 2


def test_a_peak_of_several_middling_tensors_is_streamed():
    def attend(x, w, out):
        jax = require_module("jax")
        q, k, v = (part.reshape(96, 6, 32) for part in jax.numpy.split(x @ w / 200, 3, -1))
        weights = jax.nn.softmax(jax.numpy.einsum("qhd,khd->hqk", q, k))
        return jax.numpy.einsum("hqk,khd->qhd", weights, v).reshape(96, 192) @ out

    program = compiled(attend, (96, 192), (192, 576), (192, 8), threads=1)
    assert program.arena_bytes < (96 * 576 + 6 * 96 * 96) * 4


def test_an_argument_is_not_copied_to_pad_it():
    assert compiled(convolve, (1, 64, 64, 8), (3, 3, 8, 8)).arena_bytes < 64 * 64 * 8 * 4 // 8


@pytest.mark.parametrize("axis", [0, 1])
def test_a_reduction_reads_through_padding(axis):
    def sums(x):
        return require_module("jax").numpy.pad(x, ((3, 2), (1, 4)), constant_values=2).sum(axis)

    assert compiled(sums, (200, 300), threads=1).arena_bytes < 200 * 300 * 4 // 10


def test_rows_go_through_a_chain_of_convolutions():
    def chain(x, w):
        return convolve(abs(convolve(abs(convolve(x, w)), w)), w)

    program = compiled(chain, (1, 96, 40, 8), (3, 3, 8, 8), optimize="memory")
    assert program.arena_bytes < 96 * 40 * 8 * 4 // 2


def test_rows_go_through_convolutions_into_a_mean():
    def classify(x, first, second, dense):
        return abs(convolve(abs(convolve(x, first)), second)).mean((1, 2)) @ dense

    shapes = (1, 131, 24, 2), (3, 3, 2, 16), (3, 3, 16, 16), (16, 5)
    program = compiled(classify, *shapes, optimize="memory", threads=1)
    assert program.arena_bytes < 131 * 24 * 16 * 4 // 2


def test_strips_may_end_in_a_single_number():
    def loss(x, first, second):
        return (abs(abs(x @ first) @ second)).sum()

    program = compiled(loss, (1001, 8), (8, 64), (64, 64), optimize="memory", threads=1)
    assert program.arena_bytes < 1001 * 64 * 4 // 2


def test_blocks_of_queries_go_through_attention():
    def attention(q, k, v):
        import jax

        return jax.nn.softmax(q @ k.T) @ v

    program = compiled(attention, (250, 32), (256, 32), (256, 32), optimize="memory")
    assert program.arena_bytes < 250 * 256 * 4 // 3


def test_a_large_value_is_used_up_before_the_next_is_made():
    def branches(x, w):
        products = [x @ (w + i) for i in range(4)]
        return [p.sum(0) @ p.T for p in products]

    assert compiled(branches, (64, 8), (8, 256)).arena_bytes < 2 * 64 * 256 * 4


def test_a_cheap_value_is_made_again_rather_than_kept():
    def skips(x, y, w):
        cheap = x * y + 1
        first = cheap @ w
        second = abs(abs(first @ w) @ w)
        return cheap.T @ (second[:, :8] + first[:, :8])

    assert compiled(skips, (96, 96), (96, 96), (96, 96)).arena_bytes < 4 * 96 * 96 * 4


def test_the_gradient_of_a_relu_keeps_only_its_result():
    def gradient(x, w, v):
        import jax

        return jax.grad(lambda w, v: (jax.nn.relu(x @ w) @ v).sum() ** 2, (0, 1))(w, v)

    assert compiled(gradient, (64, 16), (16, 256), (256, 16)).arena_bytes < 2 * 64 * 256 * 4


def test_an_unknown_aim_is_refused():
    with pytest.raises(InputError, match="optimize must be 'speed' or 'memory'"):
        insitu.compile(networks.generate(0).text, optimize="size")


@pytest.mark.parametrize("shape", ["1000", "?", "?x50"])
@pytest.mark.parametrize("operands", ["%x, %x", "%y, %x"])
def test_a_donated_argument_is_updated_without_a_temporary(shape, operands):
    t = f"tensor<{shape}xf32>"
    text = f"""func.func @main(%x: {t}, %y: {t}) -> {t} {{
      %r = arith.mulf {operands} : {t}
      return %r : {t} }}"""
    x = np.arange(1000, dtype=np.float32).reshape((20, 50) if "x" in shape else 1000)
    program = check_native(text, [x, x + 1], donate=(0,))
    assert program.sizes(x, x).arena_bytes == 0
