import itertools

import pytest
from support.single_ops import (
    agrees_with_mlir,
    builder_in,
    function,
    mlir_opt,
    refused,
    round_trips,
)

from insitu import ir
from insitu.dialects import linalg
from insitu.dialects.linalg.named import ARITIES, NAMED
from insitu.syntax import parse_module, print_module

V2, V3, M22, M23, M32 = (f"tensor<{shape}xf32>" for shape in ("2", "3", "2x2", "2x3", "3x2"))
B222 = "tensor<2x2x2xf32>"


def applied(head, types, tail=None, outputs=1):
    """A function in which `linalg.<head>` takes all the arguments, the last ones as outputs."""
    names = [f"%{name}" for name in "abcde"[: len(types)]]
    parts = {"ins": slice(-outputs), "outs": slice(-outputs, None)}
    operands = " ".join(
        f"{word}({', '.join(names[part])} : {', '.join(types[part])})"
        for word, part in parts.items()
        if names[part]
    )
    if tail is None:
        tail = f"-> {types[-1]}" if types[-1].startswith("tensor") else ""
    return function(types, f"linalg.{head} {operands} {tail}")


def maps(dims, *results):
    spelled = (f"affine_map<({dims}) -> ({result})>" for result in results)
    return f"indexing_maps = [{', '.join(spelled)}]"


def generic(indexing, types, arguments="%x: f32, %y: f32", body="linalg.yield %x : f32", more=""):
    head = f'generic {{{indexing}, iterator_types = ["parallel"]{more}}}'
    return applied(head, types, f"{{\n^bb0({arguments}):\n{body}\n}} -> {types[-1]}")


def packed(op, source, rest, dest):
    return function([source, dest], f"linalg.{op} %a {rest} into %b : {source} -> {dest}")


def named_case(name, entry):
    def dynamic(rank, element):
        return f"tensor<{'?x' * rank}{element}>" if rank else element

    is_integer = entry.function == "quantized" or "unsigned" in name
    narrow, wide = ("i8", "i32") if is_integer else ("f16", "f32")
    if entry.function == "random":
        types = ["f64", "f64", "i32", M23]
    elif name == "linalg.fill":
        types = ["f32", M23]
    elif name == "linalg.select":
        types = ["tensor<2x3xi1>", M23, M23, M23]
    elif entry.subscripts is None:
        types = [dynamic(2, wide)] * (entry.input_count + 1)
    else:
        types = [dynamic(len(letters), narrow) for letters in entry.subscripts[:-1]]
        types.append(f"tensor<{'?x' * len(entry.subscripts[-1])}{wide}>")
    head = name.removeprefix("linalg.")
    if "strides" in ir.definition.definition_of(name).props:
        count = len(entry.windows)
        steps = (f"dense<{[*range(n, n + count)]}> : tensor<{count}xi64>" for n in (2, 5))
        head += " {{strides = {}, dilations = {}}}".format(*steps)
    return applied(head, types)


def elementwise_case(kind, arity):
    type = "tensor<2xi32>" if "unsigned" in kind else V2
    types = ["tensor<2xi1>"] * (kind == "select") + [type] * (min(arity, 2) + 1)
    return applied(f"elementwise kind=#linalg.elementwise_kind<{kind}>", types)


DERIVED = [
    *itertools.starmap(named_case, NAMED.items()),
    *itertools.starmap(elementwise_case, ARITIES.items()),
    *(
        applied(f"copy {{cast = #linalg.type_fn<cast_{sign}>}}", [f"tensor<2x{a}>", f"tensor<2x{b}>"])
        for sign in ("signed", "unsigned")
        for a, b in [*itertools.product(("i1", "i8", "i32", "f16", "f32"), repeat=2), ("index", "i32")]
    ),
    *(applied(name, [f"tensor<2x{type}>"] * 3) for name in ("add", "mul", "max") for type in ("i1", "i8")),
    applied("add", ["f32", "tensor<f32>", V2]),
    applied("conv_1d_nwc_wcf", ["memref<1x5x2xf32>", "memref<3x2x4xf32>", "memref<1x3x4xf32>"]),
    applied("fill", ["vector<4xf32>", "memref<2xvector<4xf32>>"]),
    applied(f"matmul {maps('m, n, k', 'k, m', 'k', 'm, n')} {{note}}", [M32, V3, M22]),
    applied(f"batch_matmul {maps('b, m, n, k', 'm, k', 'b, n, k', 'b, m, n')}", [M22, B222, B222]),
    applied(f"contract {maps('m, k', 'k, m', 'k', 'm')}", [M32, V3, V2]),
    applied(f"elementwise kind=#linalg.elementwise_kind<sub> {maps('m, n', 'n, m', 'n', 'm, n')}", [M32, V3, M23]),
    applied("transpose", ["tensor<2x3x4xf32>", "tensor<4x2x3xf32>"], "permutation = [2, 0, 1] {note}"),
    applied("broadcast", [V3, M23], "dimensions = [0]"),
    applied("reduce { arith.addf }", [M23, V2], "dimensions = [1]"),
    applied("reduce", [M23, M23, V3, V3], "dimensions = [0] (%w: f32, %x: f32, %y: f32, %z: f32) {\nlinalg.yield %x, %w : f32, f32\n}", outputs=2),
]  # fmt: skip

VALID = [
    *DERIVED,
    generic(maps("n", "n", "n"), [V2, V2], more=', doc = "a copy", note'),
    generic(maps("n", "n"), ["tensor<2xindex>"], "%x: index", "%n = linalg.index 0 : index\nlinalg.yield %n : index"),
    applied("map { arith.subi }", ["memref<2xi8>"] * 3, ""),
    applied("map { arith.addf {fastmath = #arith.fastmath<fast>} }", [V2] * 3, "{note}"),
    applied("map", [V2] * 3, "(%x: f32, %y: f32, %z: f32) {\n%r = arith.subf %y, %x : f32\nlinalg.yield %r : f32\n}"),
    applied("map", [V2], "(%x: f32) {\nlinalg.yield %f : f32\n}"),
    applied("softmax dimension(1)", [M23, M23]),
    applied("softmax dimension(0)", ["memref<2xf32>"] * 2),
    applied("winograd_filter_transform fmr(F_4_3)", ["tensor<2x3x1x5xf32>", "tensor<6x1x5x2xf32>"]),
    applied("winograd_input_transform fmr(F_4_3)", ["tensor<2x10x6x5xf32>", "tensor<6x6x2x1x2x5xf32>"]),
    applied("winograd_output_transform fmr(F_2_5)", ["tensor<6x1x3x1x2x7xf32>", "tensor<2x6x1x7xf32>"]),
    packed("pack", "tensor<5x8xf32>", "padding_value(%f : f32) outer_dims_perm = [1, 0] inner_dims_pos = [0] inner_tiles = [2]", "tensor<8x3x2xf32>"),
    packed("unpack", "tensor<?x?xf32>", "inner_dims_pos = [0] inner_tiles = [%i]", "tensor<7xf32>"),
]  # fmt: skip

INVALID = [
    (applied("matmul", [M23, M22, M22]), "dimension 0 of operand #1 to have size 3, but it has 2"),
    (applied("matmul", [M23, V3, M22]), "operand #1 to have rank 2"),
    (applied("matmul", [M22, M22]), "expects 2 inputs and 1 output"),
    (applied("matmul", [M22, M22, M22], ""), "one result for each tensor output"),
    (applied("matmul", [M22, M22, "memref<2x2xf32>"]), "either on tensors or on memrefs"),
    (applied(f"matmul {maps('m, n, k', 'm', 'k, n', 'm, n')}", [V2, M22, M22]), "invalid broadcast"),
    (applied(f"matmul {maps('m, n, k', 'n, k', 'k, n', 'm, n')}", [M22] * 3), "not its own"),
    (applied(f"batch_matmul {maps('b, m, n, k', 'm, b, k', 'b, k, n', 'b, m, n')}", [B222] * 3), "batch dimension first"),
    (applied(f"contract {maps('m', 'm', 'm', 'm')}", [V2] * 3), "at least one contracted loop"),
    (applied(f"contract {maps('m, k', 'm, k', 'm', 'm')}", [M22, V2, V2]), "neither contracted nor parallel"),
    (applied("conv_1d", [V3, V3, V2]), "dimension 0 of operand #0 to have size 4, but it has 3"),
    (applied("conv_1d_nwc_wcf {strides = dense<1> : tensor<2xi64>}", [B222] * 3), "of 1 positive i64 values"),
    (applied("fill", [V2, V2]), "a scalar of type 'f32'"),
    (applied("exp", ["tensor<2xi32>"] * 2), "cannot apply 'exp' to 'i32'"),
    (applied("copy", ["tensor<2xf16>", "tensor<2xbf16>"]), "cannot convert 'f16' to 'bf16'"),
    (applied("transpose", [M23, M23], "permutation = [1, 0]"), f"to be '{M32}'"),
    (applied("transpose", [M22, M22], "permutation = [1, 1]"), "a permutation"),
    (applied("broadcast", [V2, M23], "dimensions = [0]"), f"to be '{V3}'"),
    (applied("reduce { arith.addf }", [M23, V2], "dimensions = [2]"), "from 0 to 1"),
    (applied("reduce { arith.addf }", [B222, V2], "dimensions = [1, 0]"), "increasing order"),
    (applied("map { math.exp }", [V3, V2], ""), f"to be '{V2}'"),
    (generic(maps("n", "n"), [V2, V2]), "expected 2 indexing maps"),
    (generic(maps("n", "n * 2", "n * 2"), [V2, V2]), "index some operand directly"),
    (generic(maps("n", "n - 1", "n"), [V2, V2]), "at -1"),
    (generic(maps("n", "n", "n"), [V2, V2], "%x: f32"), "body arguments of types (f32, f32)"),
    (generic(maps("n", "n", "n"), [V2, V2], body="linalg.yield"), "one value for each output"),
    (generic(maps("n", "n", "n"), [V2, V2], body="linalg.index 1 : index\nlinalg.yield %x : f32"), "names loop 1"),
    (function([], "linalg.index 0 : index"), "parent to be a structured op"),
    (applied("softmax dimension(2)", [M23, M23]), "from 0 to 1"),
    (applied("winograd_filter_transform fmr(F_2_3)", ["tensor<2x5x5x1xf32>", "tensor<4x4x1x2xf32>"]), "filter of 3 by 3"),
    (packed("pack", V3, "inner_dims_pos = [0] inner_tiles = [2]", M22), "needs a padding_value"),
    (packed("unpack", M23, "inner_dims_pos = [0] inner_tiles = [2]", V3), f"to be '{M22}'"),
]  # fmt: skip


def op_name(text):
    return text.split("linalg.")[1].split()[0]


def only_op(text):
    return next(op for op in parse_module(text).walk() if linalg.is_structured(op))


@pytest.mark.parametrize("text", VALID, ids=op_name)
def test_round_trip(text):
    round_trips(text)


def test_prints_what_mlir_prints():
    agrees_with_mlir(VALID)


@pytest.mark.parametrize(("text", "message"), INVALID, ids=[message for _, message in INVALID])
def test_refusal(text, message):
    refused(text, message)


def meaning(op):
    """The loops, the maps, and each yielded value as a tree over the body's arguments."""

    def tree(value):
        if value.op is None:
            return value.index
        return value.op.name, value.type, value.op.props, list(map(tree, value.op.operands))

    yielded = list(map(tree, op.body.terminator.operands))
    return linalg.iterator_types(op), linalg.indexing_maps(op), yielded


def with_results_used(text):
    op = only_op(text)
    for result in op.results:
        ir.Builder.after(op).op("bufferization.dealloc_tensor", [result])
    return print_module(op.parent_op.parent_op)


def test_named_ops_mean_what_mlir_generalizes_them_to():
    # Generalizing folds the constants of this one; the next test covers it.
    texts = [with_results_used(text) for text in DERIVED if "fill_rng_2d" not in text]
    for text, theirs in zip(texts, mlir_opt(texts, "--linalg-generalize-named-ops")):
        generalized = only_op(theirs)
        assert generalized.name == "linalg.generic"
        assert meaning(only_op(text)) == meaning(generalized), text


def test_named_ops_have_the_bodies_that_mlir_gives_them():
    for text, theirs in zip(DERIVED, mlir_opt(DERIVED, "--mlir-print-op-generic")):
        assert meaning(only_op(text)) == meaning(only_op(theirs)), text


def test_a_named_op_with_another_body_keeps_it_in_print():
    usual = print_module(parse_module(applied("add", [V2] * 3)), generic=True)
    altered = usual.replace("arith.addf", "arith.subf")
    assert only_op(print_module(parse_module(altered))).body.first.name == "arith.subf"
    assert "linalg.add ins" in print_module(parse_module(usual))


def test_loop_ranges_come_from_whichever_operand_knows():
    op = only_op(applied("matmul", ["tensor<?x?xf32>", "tensor<3x?xf32>", "tensor<2x?xf32>"]))
    assert linalg.loop_ranges(op) == (2, None, 3)
    assert linalg.loop_ranges(only_op(applied("conv_1d", ["tensor<4xf32>", V3, V2]))) == (2, 3)


def test_builders():
    module, builder, (left, right, out, buffer, _, scalar) = builder_in(
        [M23, M32, M22, "memref<2xf32>"]
    )
    filled = linalg.fill(builder, scalar, out).result
    assert not linalg.fill(builder, scalar, buffer).results
    product = linalg.build_named(builder, "linalg.matmul", [left, right], [filled])
    assert (linalg.inputs(product), linalg.outputs(product)) == ([left, right], [filled])
    linalg.build_named(builder, "linalg.transpose", [left], [right], permutation=[1, 0])
    linalg.build_named(builder, "linalg.elementwise", [out], [out], kind="tanh")
    negated = linalg.build_generic(
        builder,
        [product.result],
        [out],
        [ir.AffineMap.identity(2)] * 2,
        ["parallel"] * 2,
        lambda inner, args: [inner.value("arith.negf", args[:1])],
    )
    assert linalg.is_structured(negated) and not linalg.is_structured(negated.body.terminator)
    ir.verify(module)
    round_trips(print_module(module))
