"""`quantize=`: weights in blocks of few bits, in products and lookups."""

import pickle
import re

import numpy as np
import pytest
from support.differential import assert_preserved, assert_same, reference
from support.emulated import compile_for
from support.tools import require_module

import insitu
from insitu import interpret, targets
from insitu.autoschedule.block_scaled import codes
from insitu.autoschedule.block_scaled.weights import quantize_weights
from insitu.cli.main import main
from insitu.ir import BF16

BITS = {"int8": 8, "int4": 4}
DTYPES = {"f32": np.float32, "f16": np.float16, "bf16": interpret.dtype_of(BF16)}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def on_the_grid(shape, axis, bits):
    """A weight that rounding leaves as it is, with all codes and with scales of both signs."""
    random, half = np.random.default_rng(1), 1 << bits - 1
    *others, length = np.moveaxis(np.empty(shape), axis, -1).shape
    steps = random.integers(-half + 1, half, (*others, length))
    steps[..., ::32] = -half
    scales = random.choice([-1, 0.5, 2], (*others, -(-length // 32))) / half
    return np.moveaxis(steps * scales.repeat(32, -1)[..., :length], -1, axis).astype(np.float32)


def type_of(shape, element="f32"):
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


def constant(name, weight, element="f32"):
    data = np.ascontiguousarray(weight, DTYPES[element]).tobytes().hex()
    return f'%{name} = arith.constant dense<"0x{data}"> : {type_of(weight.shape, element)}'


def einsum(equation, weight, element="f32", **sizes):
    """`-(einsum(x, weight) + start)`, of the arguments `x` and `start`."""
    _, own, result = axes = equation.replace("->", ",").split(",")
    sizes |= dict(zip(own, weight.shape))
    loops = [*result, *(loop for loop in own if loop not in result)]
    a, b, c = (type_of([sizes[loop] for loop in each], element) for each in axes)
    maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(each)})>" for each in axes)
    kinds = ", ".join('"parallel"' if loop in result else '"reduction"' for loop in loops)
    return f"""func.func @main(%x: {a}, %start: {c}) -> {c} {{
      {constant("w", weight, element)}
      %y = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
          ins(%x, %w : {a}, {b}) outs(%start : {c}) {{
      ^bb0(%a: {element}, %b: {element}, %c: {element}):
        %p = arith.mulf %a, %b : {element}
        %s = arith.addf %c, %p : {element}
        linalg.yield %s : {element}
      }} -> {c}
      %r = arith.negf %y : {c}
      return %r : {c}
    }}"""


def error(got, wanted):
    return np.linalg.norm(got.astype(np.float32) - wanted) / np.linalg.norm(wanted)


def weight_bytes(program):
    return sum(len(data.content) for data in program._generated.data.values())


def check(program, equation, weight, tolerance=0.012, dtype=np.float32, **sizes):
    x, own, result = equation.replace("->", ",").split(",")
    sizes |= dict(zip(own, weight.shape))
    a, start = (normal(*(sizes[loop] for loop in each)).astype(dtype) for each in (x, result))
    wanted = -(np.einsum(equation, a.astype(np.float32), weight) + start.astype(np.float32))
    assert error(program(a, start)[0], wanted) < tolerance


@pytest.mark.parametrize("bits", [8, 4])
def test_rounding_errs_by_at_most_a_step(bits):
    weight = normal(7, 70) * np.float32([0, 1e-36, 1e-8, 1, 1e5, 1e20, 1e37])[:, None]
    found = codes.rounded(weight, 1, bits)
    steps = found.scales.repeat(32, 1)[:, :70]
    errors = np.abs((found.codes - found.zeros[0, 0]) * steps - weight)
    assert np.all(errors <= np.abs(steps)) and np.mean(errors <= np.abs(steps) * 0.501) > 0.97
    largest = np.abs(weight[:, :32]).max(1)
    assert np.all(np.abs(steps[2:, 0]) * 2 ** (bits - 1) <= largest[2:] * 1.01)


@pytest.mark.parametrize("target", ["x86-64-v3", "neon"])
@pytest.mark.parametrize("bits", [8, 4])
def test_the_packed_product_means_what_the_float_one_did(bits, target):
    text = einsum("mk,kn->mn", on_the_grid((70, 150), 0, bits), m=2)

    def transform(module):
        quantize_weights(module, targets.named(target), bits)
        assert "arith.shrui" in {op.name for op in module.walk()}

    assert_preserved(text, [normal(2, 70), normal(2, 150)], transform, tolerance=1e-4)


@pytest.mark.parametrize("quantize", BITS)
def test_any_number_of_rows_and_sizes_that_no_block_divides(quantize):
    weight = on_the_grid((161, 203), 1, BITS[quantize])
    text = einsum("mk,nk->mn", weight, m="?")
    program = insitu.compile(text, quantize=quantize, check=True, threads=2)
    assert weight_bytes(program) < weight.nbytes * BITS[quantize] / 32 * 1.4
    for rows in (1, 2, 3, 7, 64):
        check(program, "mk,nk->mn", weight, m=rows)
    assert program(normal(0, 203), normal(0, 161))[0].shape == (0, 161)


@pytest.mark.parametrize(
    ("equation", "shape", "quantize"),
    [
        ("k,kn->n", (96, 200), "int8"),
        ("km,nk->nm", (600, 24), "int4"),
        ("bmk,khn->bhmn", (64, 6, 48), "int8"),
        ("mhk,hkn->mn", (5, 40, 96), "int4"),
        ("emk,ekn->emn", (3, 64, 96), "int4"),
    ],
)
def test_layouts(equation, shape, quantize):
    weight = on_the_grid(shape, equation.split(",")[1].index("k"), BITS[quantize])
    program = insitu.compile(einsum(equation, weight, b=2, m=5), quantize=quantize)
    assert weight_bytes(program) < weight.nbytes * 0.4
    check(program, equation, weight, b=2, m=5)


@pytest.mark.parametrize("element", ["f16", "bf16"])
def test_half_precision(element):
    weight = on_the_grid((256, 128), 1, 4)
    program = insitu.compile(einsum("mk,nk->mn", weight, element, m=3), quantize="int4")
    assert weight_bytes(program) < weight.size * 0.6
    check(program, "mk,nk->mn", weight, dtype=DTYPES[element], m=3)


@pytest.mark.parametrize(
    ("target", "quantize"),
    [("neon+dotprod", "int8"), ("neon+dotprod+i8mm", "int4"), ("sve", "int4"), ("rvv", "int8")],
)
def test_other_targets(target, quantize):
    weight = on_the_grid((131, 100), 1, BITS[quantize])
    program = compile_for(target, einsum("mk,nk->mn", weight, m=3), quantize=quantize)
    assert ("dot" in target) <= any(name in program.assembly for name in ("dot\t", "mmla\t"))
    check(program, "mk,nk->mn", weight, m=3)


@pytest.mark.parametrize("rows", ["?", 301])
def test_many_rows_share_a_panel_of_floats(rows):
    weight = on_the_grid((161, 203), 1, 4)
    text = einsum("bmk,nk->bmn", weight, b=2, m=rows)
    program = insitu.compile(text, quantize="int4", strict_fp=True, check=True, threads=2)
    assert 0 < program.arena_bytes < weight.nbytes / 2
    for count in (1, 11, 12, 25, 500) if rows == "?" else [rows]:
        check(program, "bmk,nk->bmn", weight, 1e-5, b=2, m=count)


def test_strict_floats_round_only_the_weights():
    weight = on_the_grid((150, 70), 1, 4)
    text, given = einsum("mk,nk->mn", weight, m=5), [normal(5, 70), normal(5, 150)]
    program = insitu.compile(text, quantize="int4", strict_fp=True)
    assert weight_bytes(program) < weight.nbytes / 4
    assert_same(program(*given), reference(text, given))


@pytest.mark.parametrize("quantize", BITS)
def test_extreme_values(quantize):
    """The greatest codes by the greatest integers, and rows that cannot be rounded."""
    weight = on_the_grid((160, 96), 1, BITS[quantize])
    weight[0], weight[1] = 1 - 2.0 ** (1 - BITS[quantize]), 1
    weight[0, ::32] = -1
    program = insitu.compile(einsum("mk,nk->mn", weight, m=11), quantize=quantize)
    plain, start = normal(11, 96), np.zeros((11, 160), np.float32)
    x = plain.copy()
    x[0], x[1], x[2] = 1, -1e30, 0
    x[4, 5], x[5, 40], x[6, 3:5], x[7, [1, 90]] = np.nan, np.inf, np.inf, [np.inf, -np.inf]
    x[8] *= 1e-36
    (got,) = program(x, start)
    with np.errstate(all="ignore"):
        wanted = -(x[:, None].astype(float) * weight).sum(-1)
    np.testing.assert_array_equal(got[4:8], wanted[4:8])
    assert not got[2].any() and all(error(got[i], wanted[i]) < 0.012 for i in (0, 1, 8))
    np.testing.assert_array_equal(got[[3, 9, 10]], program(plain, start)[0][[3, 9, 10]])


def tied(table, transposed):
    rows, width = table.shape
    weight = "%w" if transposed else "%table"
    return f"""func.func @main(%at: tensor<3x1xi32>) -> (tensor<3x{width}xf32>, tensor<3x{rows}xf32>) {{
      {constant("table", table)}
      {constant("w", table.T) if transposed else ""}
      %x = "stablehlo.gather"(%table, %at) {{slice_sizes = array<i64: 1, {width}>,
          dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0],
          start_index_map = [0], index_vector_dim = 1>}}
          : ({type_of(table.shape)}, tensor<3x1xi32>) -> tensor<3x{width}xf32>
      %y = stablehlo.dot_general %x, {weight}, contracting_dims = [1] x [{int(not transposed)}]
          : (tensor<3x{width}xf32>, {type_of((table.T if transposed else table).shape)})
          -> tensor<3x{rows}xf32>
      return %x, %y : tensor<3x{width}xf32>, tensor<3x{rows}xf32>
    }}"""


@pytest.mark.parametrize(("quantize", "transposed"), [("int8", False), ("int4", True)])
def test_a_tied_table_is_held_once(quantize, transposed):
    table, at = on_the_grid((301, 96), 1, BITS[quantize]), np.int32([[300], [0], [17]])
    program = insitu.compile(tied(table, transposed), quantize=quantize)
    assert weight_bytes(program) < table.nbytes * BITS[quantize] / 32 * 1.2
    rows, logits = pickle.loads(pickle.dumps(program))(at)
    np.testing.assert_array_equal(rows, table[at[:, 0]])
    assert error(logits, rows @ table.T) < 0.012


def test_a_scan_over_stacked_layers():
    jax = require_module("jax")
    layers, x = on_the_grid((3, 96, 96), 2, 4) / 8, normal(2, 96)

    def network(x):
        return jax.lax.scan(lambda x, w: (x + x @ w.T, None), x, layers)[0]

    fast = insitu.jit(network, quantize="int4")
    assert error(np.asarray(fast(x)), np.asarray(network(x))) < 0.02
    assert [weight_bytes(program) < layers.nbytes / 6 for program in fast.programs] == [True]


def test_a_script_holds_the_step(tmp_path, capsys):
    weight = on_the_grid((150, 70), 1, 8)
    (path := tmp_path / "layer.mlir").write_text(einsum("mk,nk->mn", weight, m=5))
    assert main(["compile", str(path), "--quantize", "int8", "--emit", "schedule", "-o", "-"]) == 0
    script = re.sub(r"rows = \d+", "rows = 3", capsys.readouterr().out)
    assert '"packed_product"' in script
    check(insitu.compile(path, quantize="int8", schedule=script), "mk,nk->mn", weight, m=5)
    with pytest.raises(insitu.InsituError, match="too large"):
        insitu.compile(path, quantize="int8", schedule=script.replace("rows = 3", "rows = 99"))


@pytest.mark.parametrize(
    "weight",
    [normal(24, 32), normal(2, 9000), np.where(np.eye(128), np.inf, normal(128, 128))],
    ids=["small", "mostly padding", "not finite"],
)
def test_what_stays_as_it_is(weight):
    text = einsum("mk,nk->mn", weight, m=2)
    found = (insitu.compile(text, quantize=quantize).llvm_ir for quantize in (None, "int8"))
    assert len(set(found)) == 1


def test_an_unknown_format_is_refused():
    with pytest.raises(insitu.InsituError, match="quantize must be 'int8', 'int4' or None"):
        insitu.compile(einsum("k,kn->n", normal(2, 2)), quantize="int3")
