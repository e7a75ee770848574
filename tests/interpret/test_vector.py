"""The meaning of each vector op, against NumPy and against MLIR's runner."""

import io
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.tools import require

from insitu import interpret
from insitu.dialects.vector import KINDS
from insitu.errors import CompileError, ExecutionError
from insitu.interpret.rules import find_rule
from insitu.ir.definition import definitions_in
from insitu.syntax import parse_module, parse_type

NAN = np.nan
GRID = np.arange(12.0).reshape(3, 4)


def evaluate(op, result, vscale=1, **operands):
    """Run `vector.<op>`. Operands are (type, contents); without a result, returns `base`."""
    arrays = {
        name: np.array(data, interpret.dtype_of(parse_type(type)))
        for name, (type, data) in operands.items()
    }
    arguments = ", ".join(f"%{name}: {type}" for name, (type, _) in operands.items())
    count = len(result.split(", ")) if result else 0
    names = ", ".join(f"%r{i}" for i in range(count))
    constants = "".join(
        f"%c{n} = arith.constant {n} : index\n" for n in set(re.findall(r"%c(\d+)", op))
    )
    body = f"{names} = vector.{op}\nreturn {names} : {result}" if result else f"vector.{op}\nreturn"
    module = parse_module(f"func.func @f({arguments}) -> ({result}) {{\n{constants}{body}\n}}")
    results = interpret.run(module, "f", list(arrays.values()), vscale=vscale)
    return arrays["base"] if not result else results[0] if count == 1 else results


def same(got, want):
    assert np.shape(got) == np.shape(want)
    np.testing.assert_array_equal(got, want)


def vec(data, element="f32"):
    return f"vector<{''.join(f'{n}x' for n in np.shape(data))}{element}>", data


def mask(data):
    return vec(data, "i1")


def test_every_op_has_a_rule():
    assert [op.name for op in definitions_in("vector") if not find_rule(op.name)] == [
        "vector.yield"
    ]


@pytest.mark.parametrize(
    ("op", "want"),
    [
        ("broadcast %a : vector<3x4xf32> to vector<2x3x4xf32>", [GRID, GRID]),
        ("extract %a[%c2] : vector<4xf32> from vector<3x4xf32>", GRID[2]),
        ("extract %a[1, %c2] : vector<1xf32> from vector<3x4xf32>", [6]),
        ("extract %a[%c3] : vector<4xf32> from vector<3x4xf32>", [NAN] * 4),
        ("extract %a[-1] : vector<4xf32> from vector<3x4xf32>", [NAN] * 4),
        (
            "extract_strided_slice %a {offsets = [1, 2], sizes = [2, 1], strides = [1, 1]} : vector<3x4xf32> to vector<2x1xf32>",
            [[6], [10]],
        ),
        ("insert %f, %b [1] : f32 into vector<2xf32>", [-1, 7]),
        (
            "insert_strided_slice %b, %a {offsets = [1, 1], strides = [1]} : vector<2xf32> into vector<3x4xf32>",
            [GRID[0], [4, -1, -2, 7], GRID[2]],
        ),
        ("from_elements %f, %f : vector<2x1xf32>", [[7], [7]]),
        ("interleave %b, %b : vector<2xf32> -> vector<4xf32>", [-1, -1, -2, -2]),
        ("shape_cast %a : vector<3x4xf32> to vector<2x6xf32>", GRID.reshape(2, 6)),
        (
            "shuffle %a, %a [5, -1, 0] : vector<3x4xf32>, vector<3x4xf32>",
            [GRID[2], [NAN] * 4, GRID[0]],
        ),
        ("transpose %a, [1, 0] : vector<3x4xf32> to vector<4x3xf32>", GRID.T),
        ("outerproduct %b, %b : vector<2xf32>, vector<2xf32>", [[1, 2], [2, 4]]),
        ("outerproduct %b, %f, %b : vector<2xf32>, f32", [-8, -16]),
        ("outerproduct %b, %f, %b {kind = #vector.kind<maxnumf>} : vector<2xf32>, f32", [-1, -2]),
    ],
    ids=lambda op: op.split()[0] if isinstance(op, str) else "",
)
def test_values(op, want):
    same(evaluate(op, vec(want)[0], a=vec(GRID), b=vec([-1, -2]), f=("f32", 7)), want)


def test_ops_with_several_results():
    halves = evaluate(
        "deinterleave %a : vector<3x4xf32> -> vector<3x2xf32>",
        "vector<3x2xf32>, vector<3x2xf32>",
        a=vec(GRID),
    )
    same(halves, [GRID[:, ::2], GRID[:, 1::2]])
    same(evaluate("to_elements %a : vector<2x1xf32>", "f32, f32", a=vec([[3], [4]])), [3, 4])


@pytest.mark.parametrize(
    ("source", "result"),
    [
        (vec([1.0]), vec([0, 0x3F80], "i16")),
        (vec([1, 0, 0, 0, 0, 0, 1, 1], "i1"), vec([-63], "i8")),
        (vec([[0x7F], [0x21]], "i8"), vec([[-1, 7], [1, 2]], "i4")),
        (vec(-2.0), vec(-(2**30), "i32")),
    ],
)
def test_bitcast_puts_the_first_element_lowest(source, result):
    for (old, data), (new, want) in ((source, result), (result, source)):
        same(evaluate(f"bitcast %a : {old} to {new}", new, a=(old, data)), want)


def test_fma_rounds_once():
    a, c = vec([1 + 2.0**-12]), vec([-(1 + 2.0**-11)])
    same(evaluate("fma %a, %a, %b : vector<1xf32>", a[0], a=a, b=c), [2.0**-24])


def test_scalable_vectors_follow_vscale():
    def scaled(op, result, **operands):
        return evaluate(op, result, vscale=3, **operands)

    whole = ("vector<[2]xf32>", np.arange(6))
    same(scaled("vscale", "index"), 3)
    same(scaled("step : vector<[2]xindex>", "vector<[2]xindex>"), np.arange(6))
    same(scaled("constant_mask [1, 1] : vector<2x[1]xi1>", "vector<2x[1]xi1>"), [[1] * 3, [0] * 3])
    same(scaled("create_mask %c2 : vector<[1]xi1>", "vector<[1]xi1>"), [1, 1, 0])
    same(
        scaled(
            "scalable.extract %a[1] : vector<[1]xf32> from vector<[2]xf32>",
            "vector<[1]xf32>",
            a=whole,
        ),
        [3, 4, 5],
    )
    insert = "scalable.insert %b, %a[4] : vector<2xf32> into vector<[2]xf32>"
    same(scaled(insert, whole[0], a=whole, b=vec([8, 9])), [0, 1, 2, 3, 8, 9])
    with pytest.raises(ExecutionError, match="out of bounds"):
        evaluate(insert, whole[0], a=(whole[0], [0, 1]), b=vec([8, 9]))


# Reductions.


@pytest.mark.parametrize(
    ("kind", "element", "want", "identity"),
    [
        ("add", "i8", 8, 0),
        ("mul", "i8", -90, 1),
        ("minui", "i8", 5, -1),
        ("minsi", "i8", -3, 127),
        ("maxui", "i8", -3, 0),
        ("maxsi", "i8", 6, -128),
        ("and", "i8", 4, -1),
        ("or", "i8", -1, 0),
        ("xor", "i8", -2, 0),
        ("minnumf", "f32", -3, NAN),
        ("maxnumf", "f32", 6, NAN),
        ("minimumf", "f32", -3, np.inf),
        ("maximumf", "f32", 6, -np.inf),
    ],
)
def test_masked_reduction(kind, element, want, identity):
    op = f"mask %k {{ vector.reduction <{kind}>, %a : vector<4x{element}> into {element} }} : vector<4xi1> -> {element}"
    values = vec([5, 100, -3, 6], element)
    same(evaluate(op, element, a=values, k=mask([1, 0, 1, 1])), want)
    same(evaluate(op, element, a=values, k=mask([0] * 4)), identity)


def test_reduction_starts_from_the_accumulator():
    op = "reduction <add>, %a, %b : vector<2xf32> into f32"
    same(evaluate(op, "f32", a=vec([-1e30, 1]), b=("f32", 1e30)), 1)


def test_multi_reduction():
    cube = np.arange(24.0).reshape(2, 3, 4)
    op = "multi_reduction <add>, %a, %b [0, 2] : vector<2x3x4xf32> to vector<3xf32>"
    operands = {"a": vec(cube), "b": vec([1, 1, 1]), "k": mask(cube % 5 > 1)}
    same(evaluate(op, "vector<3xf32>", **operands), 1 + cube.sum((0, 2)))
    masked = f"mask %k {{ vector.{op} }} : vector<2x3x4xi1> -> vector<3xf32>"
    same(evaluate(masked, "vector<3xf32>", **operands), 1 + cube.sum((0, 2), where=cube % 5 > 1))


@pytest.mark.parametrize("equation", ["k,k->", "ik,kj->ij", "ki,jk->ji", "bik,kb->ib", "ikj,jk->i"])
@pytest.mark.parametrize(("narrow", "wide"), [("f16", "f32"), ("i8", "i32")])
def test_contract_is_einsum_in_the_accumulators_type(equation, narrow, wide):
    terms, sizes = re.split(",|->", equation), {"b": 2, "i": 3, "j": 4, "k": 5}
    loops = "".join(sorted(set("".join(terms))))
    random = np.random.default_rng(0)
    a, b, c, k = (random.integers(-99, 99, [sizes[x] for x in term]) for term in [*terms, loops])
    maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(term)})>" for term in terms)
    iterators = ", ".join('"parallel"' if x in terms[2] else '"reduction"' for x in loops)
    result = vec(c, wide)[0] if terms[2] else wide
    operands = {"a": vec(a, narrow), "b": vec(b, narrow), "acc": (result, c), "k": mask(k > 0)}
    op = f"contract {{indexing_maps = [{maps}], iterator_types = [{iterators}]}} %a, %b, %acc : {operands['a'][0]}, {operands['b'][0]} into {result}"
    same(evaluate(op, result, **operands), c + np.einsum(equation, a, b))
    masked = f"mask %k {{ vector.{op} }} : {operands['k'][0]} -> {result}"
    same(evaluate(masked, result, **operands), c + np.einsum(f"{loops},{equation}", k > 0, a, b))


def test_masked_outer_product_keeps_the_accumulator():
    op = "mask %k { vector.outerproduct %a, %a, %b : vector<2xf32>, vector<2xf32> } : vector<2x2xi1> -> vector<2x2xf32>"
    got = evaluate(op, "vector<2x2xf32>", a=vec([2, 3]), b=vec(np.ones((2, 2))), k=mask(np.eye(2)))
    same(got, [[5, 1], [1, 10]])


@pytest.mark.parametrize(("inclusive", "want"), [("true", [1, 3, 6]), ("false", [10, 11, 13])])
def test_scan(inclusive, want):
    op = f"scan <add>, %a, %b {{inclusive = {inclusive}, reduction_dim = 1}} : vector<1x3xf32>, vector<1xf32>"
    totals, last = evaluate(op, "vector<1x3xf32>, vector<1xf32>", a=vec([[1, 2, 3]]), b=vec([10]))
    same(totals, [want])
    same(last, want[-1:])


# Memory.


@pytest.mark.parametrize("kind", ["tensor", "memref"])
@pytest.mark.parametrize("axes", [(1,), (0, 1), (2, 0), (1, 2, 0), (2, None, 1), (None, 0)])
def test_transfers_agree_with_a_loop_over_lanes(kind, axes):
    random = np.random.default_rng(1)
    base, start = np.arange(60.0).reshape(3, 4, 5), (1, 2, 1)
    shape = (3, 2, 4)[: len(axes)]
    used = sorted((axis, lane) for lane, axis in enumerate(axes) if axis is not None)
    allowed = random.random([shape[lane] for _, lane in used]) < 0.8
    stored, read, written = -random.integers(1, 99, shape), np.full(shape, -1.0), base.copy()
    for lanes in np.ndindex(shape):
        steps = dict(zip(axes, lanes))
        point = tuple(first + steps.get(axis, 0) for axis, first in enumerate(start))
        if allowed[tuple(lanes[lane] for _, lane in used)] and np.less(point, base.shape).all():
            read[lanes], written[point] = base[point], stored[lanes]

    type, vector = f"{kind}<?x?x?xf32>", vec(stored)[0]
    results = ", ".join("0" if axis is None else f"d{axis}" for axis in axes)
    map = f"{{permutation_map = affine_map<(d0, d1, d2) -> ({results})>}}"
    operands = {"base": (type, base), "pad": ("f32", -1), "k": mask(allowed), "v": vec(stored)}
    cases = [
        (f"transfer_read %base[%c1, %c2, %c1], %pad MASK {map} : {type}, {vector}", vector, read)
    ]
    if None not in axes:
        op = f"transfer_write %v, %base[%c1, %c2, %c1] MASK {map} : {vector}, {type}"
        cases.append((op, type if kind == "tensor" else "", written))
    for op, result, want in cases:
        same(evaluate(op.replace("MASK", ", %k"), result, **operands), want)
        wrapped = (
            f"mask %k {{ vector.{op.replace('MASK', '')} }} : {operands['k'][0]} -> ({result})"
        )
        same(evaluate(wrapped, result, **operands), want)


def test_passthru_fills_masked_lanes_and_padding_those_out_of_bounds():
    op = "mask %k, %v { vector.transfer_read %base[%c2], %pad : tensor<4xf32>, vector<3xf32> } : vector<3xi1> -> vector<3xf32>"
    got = evaluate(
        op,
        "vector<3xf32>",
        base=("tensor<4xf32>", GRID[1]),
        pad=("f32", -1),
        k=mask([1, 0, 1]),
        v=vec([9] * 3),
    )
    same(got, [6, 9, -1])


def test_transfers_of_rank_zero():
    base = ("memref<f32>", 3)
    same(
        evaluate(
            "transfer_read %base[], %f : memref<f32>, vector<f32>",
            "vector<f32>",
            base=base,
            f=("f32", 0),
        ),
        3,
    )
    same(
        evaluate("transfer_write %v, %base[] : vector<f32>, memref<f32>", "", base=base, v=vec(5)),
        5,
    )


BASE, LANES = "memref<3x4xf32>", "vector<3xi1>, vector<3xf32>"


def access(op, result):
    operands = {"k": mask([1, 0, 1]), "v": vec([-1, -2, -3]), "at": vec([2, 99, -1], "i8")}
    return evaluate(op, result, base=(BASE, GRID), f=("f32", 0), **operands)


@pytest.mark.parametrize(
    ("op", "want"),
    [
        (f"load %base[%c1, %c1] : {BASE}, vector<2x2xf32>", [[5, 6], [9, 10]]),
        (f"load %base[%c1, %c3] : {BASE}, vector<2xf32>", [7, 8]),
        (f"load %base[%c2, %c3] : {BASE}, vector<2xf32>", [11, NAN]),
        (f"maskedload %base[%c1, %c1], %k, %v : {BASE}, {LANES} into vector<3xf32>", [5, -2, 7]),
        (f"expandload %base[%c1, %c1], %k, %v : {BASE}, {LANES} into vector<3xf32>", [5, -2, 6]),
        (
            f"gather %base[%c1, %c1] [%at], %k, %v : {BASE}, vector<3xi8>, {LANES} into vector<3xf32>",
            [7, -2, 4],
        ),
    ],
)
def test_loads(op, want):
    same(access(op, vec(want)[0]), want)


@pytest.mark.parametrize(
    ("op", "row"),
    [
        (f"store %v, %base[%c1, %c1] : {BASE}, vector<3xf32>", [4, -1, -2, -3]),
        (f"maskedstore %base[%c1, %c1], %k, %v : {BASE}, {LANES}", [4, -1, 6, -3]),
        (f"compressstore %base[%c1, %c1], %k, %v : {BASE}, {LANES}", [4, -1, -3, 7]),
        (f"scatter %base[%c1, %c1] [%at], %k, %v : {BASE}, vector<3xi8>, {LANES}", [-3, 5, 6, -1]),
    ],
)
def test_stores(op, row):
    same(access(op, ""), [GRID[0], row, GRID[2]])


@pytest.mark.parametrize(
    "op",
    [
        f"store %v, %base[%c2, %c2] : {BASE}, vector<3xf32>",
        f"transfer_write %v, %base[%c0, %c2] {{in_bounds = [true]}} : vector<3xf32>, {BASE}",
        f"transfer_read %base[%c3, %c0], %f : {BASE}, vector<3xf32>",
        f"scatter %base[%c0, %c0] [%at], %k, %v : {BASE}, vector<3xi8>, {LANES}",
    ],
)
def test_an_active_lane_out_of_bounds_is_a_fault(op):
    with pytest.raises(ExecutionError, match="out of bounds"):
        access(op, "vector<3xf32>" if "read" in op else "")


def test_a_transfer_that_reinterprets_elements_is_refused():
    with pytest.raises(CompileError, match="cannot reinterpret"):
        access(f"transfer_read %base[%c0, %c0], %f : {BASE}, vector<2xi64>", "vector<2xi64>")


# Whole programs.


def output_of(text):
    stdout = io.StringIO()
    interpret.run(parse_module(text), "main", [], stdout=stdout)
    return stdout.getvalue()


PROGRAM = """
func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %a = arith.constant dense<[[1.5, -2.0], [0.1, 1.0e10]]> : vector<2x2xf32>
  %pad = arith.constant dense<9.0> : vector<2xf32>
  %buffer = memref.alloca() : memref<2x2xf32>
  vector.transfer_write %a, %buffer[%c0, %c0] : vector<2x2xf32>, memref<2x2xf32>
  %rows = vector.type_cast %buffer : memref<2x2xf32> to memref<2xvector<2xf32>>
  %row = vector.load %rows[%c1] : memref<2xvector<2xf32>>, vector<2xf32>
  vector.store %pad, %rows[%c1] : memref<2xvector<2xf32>>, vector<2xf32>
  %zero = arith.constant 0.0 : f32
  %b = vector.transfer_read %buffer[%c0, %c0], %zero : memref<2x2xf32>, vector<2x2xf32>
  vector.print %b : vector<2x2xf32>
  vector.print %row : vector<2xf32> punctuation <comma>
  vector.print str "then "
  %point = vector.broadcast %c1 : index to vector<index>
  vector.print %point : vector<index>
  vector.print punctuation <open>
  vector.print %c1 : index punctuation <close>
  vector.print
  return
}
"""


def test_printing_and_type_cast():
    assert output_of(PROGRAM) == "( ( 1.5, -2 ), ( 9, 9 ) )\n( 0.1, 1e+10 ), then ( 1 )\n( 1 )\n"


def masked_reductions():
    lines = [
        "%k = arith.constant dense<[true, false, true]> : vector<3xi1>",
        "%f32 = arith.constant dense<[2.5, 9.0, -4.0]> : vector<3xf32>",
        "%i32 = arith.constant dense<[6, 99, -5]> : vector<3xi32>",
    ]
    for kind in KINDS:
        type = "f32" if kind.endswith("f") else "i32"
        reduction = f"vector.reduction <{kind}>, %{type} : vector<3x{type}> into {type}"
        lines.append(f"%{kind} = vector.mask %k {{ {reduction} }} : vector<3xi1> -> {type}")
        lines.append(f"vector.print %{kind} : {type}")
    return "\n".join(["func.func @main() {", *lines, "return }"])


@pytest.mark.parametrize("text", [PROGRAM, masked_reductions()], ids=["printing", "reductions"])
def test_prints_what_mlir_runner_prints(text):
    optimizer, runner = require("mlir-opt-22"), require("mlir-runner-22")
    libraries = sorted((Path(runner).resolve().parents[1] / "lib").glob("libmlir_c_runner_utils.*"))
    if not libraries:
        pytest.skip("the runner's print library is not installed")
    passes = "convert-vector-to-scf convert-vector-to-llvm lower-affine convert-scf-to-cf convert-to-llvm reconcile-unrealized-casts"
    output = text
    for command in (
        [optimizer, *(f"--{name}" for name in passes.split())],
        [runner, "--entry-point-result=void", f"--shared-libs={libraries[0]}"],
    ):
        output = subprocess.run(
            command, input=output, capture_output=True, text=True, check=True
        ).stdout
    assert output_of(text) == output
