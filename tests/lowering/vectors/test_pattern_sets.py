"""Each pattern set does what its name says, and keeps the values."""

import random
import re

import numpy as np
import pytest
from support.differential import assert_same
from support.rewrites import Case
from support.single_ops import mlir_opt
from support.vector_programs import generate
from support.vector_schedules import (
    CANONICALIZE,
    OP,
    SET_NAMES,
    assert_same_values,
    outcome,
    patterns,
    scheduled,
    script,
)

import insitu
from insitu import interpret
from insitu.dialects import func
from insitu.ir import I1, INDEX, VectorType, bit_width
from insitu.ir.symbols import lookup
from insitu.syntax import parse_module, print_module


def spelled(text):
    """`<2xN>` is a vector of f32, and `<2xN i1>` one of i1. N stands for 4 or [4]."""
    short = r"(?<![\w])<([\dNx]+)(?: (\w+))?>"
    return re.sub(short, lambda m: f"vector<{m[1]}x{m[2] or 'f32'}>", text)


def case(sets, arguments, body, wanted, unwanted=""):
    """`body` defines %r, whose type stands last. `wanted` and `unwanted` are patterns of text."""
    type = re.search(r"\S+$", spelled(body))[0]
    end = f"return %r : {type}" if "%r =" in body else "return"
    text = Case(spelled(arguments), f"{spelled(body)}\n{end}").text
    return sets, text, spelled(wanted), spelled(unwanted)


MAPS = ", ".join(f"affine_map<(i, j, k) -> ({axes})>" for axes in ("i, k", "k, j", "i, j"))
KINDS = '"parallel", "parallel", "reduction"'
CONTRACT = f"vector.contract {{indexing_maps = [{MAPS}], iterator_types = [{KINDS}]}} %a, %b, %c"
FACTORS = "%a: <2x3>, %b: <3xN>, %c: <2xN>, %m: <2xNx3 i1>"
PRODUCT = f"{CONTRACT} : <2x3>, <3xN> into <2xN>"
MASKED_PRODUCT = f"%r = vector.mask %m {{ {PRODUCT} }} : <2xNx3 i1> -> <2xN>"
REDUCTION = (
    "%a: <3xNx2>, %c: <2>, %m: <3xNx2 i1>",
    "%r = vector.mask %m { vector.multi_reduction <add>, %a, %c [0, 1] : <3xNx2> to <2> }"
    " : <3xNx2 i1> -> <2>",
)
SOURCE = "%s: memref<4x12xf32>, %p: f32, %i: index, %m: <2xN i1>"
READ = "vector.transfer_read %s[%i, %i], %p : memref<4x12xf32>, <2xN>"
MASKED_READ = f"%r = {READ.replace('%p', '%p, %m')}"
INSIDE = "{in_bounds = [true, true]}"
TRANSPOSE = "%a: <2x3x4>", "%r = vector.transpose %a, [2, 0, 1] : <2x3x4> to <4x2x3>"
SPLIT = "split_transfer_full_partial split_transfer_strategy = "

CASES = [
    case(
        "cast_away_vector_leading_one_dim",
        "%s: memref<4x12xf32>, %p: f32, %m: <1xN i1>",
        f"%a = vector.transfer_read %s[%c1, %c2], %p, %m {INSIDE} : memref<4x12xf32>, <1xN>\n"
        "%r = arith.mulf %a, %a : <1xN>",
        "transfer_read.*, <N>(.|\n)*mulf.*: <N>",
    ),
    case(
        "drop_inner_most_unit_dims_from_xfer_ops",
        "%s: memref<12x1xf32>, %a: <Nx1>, %m: <Nx1 i1>",
        f"vector.transfer_write %a, %s[%c2, %c0], %m {INSIDE} : <Nx1>, memref<12x1xf32>",
        "transfer_write.*: <N>, memref<12xf32",
    ),
    case(
        "drop_unit_dims_with_shape_cast",
        "%a: <Nx1>",
        "%r = scf.for %i = %c0 to %c2 step %c1 iter_args(%x = %a) -> <Nx1> {\n"
        "%y = arith.addf %x, %a : <Nx1>\n scf.yield %y : <Nx1> } // <Nx1>",
        r"-> \(<N>\)(.|\n)*addf.*: <N>",
    ),
    case(
        "elementwise_to_vector",
        "%a: <N>, %b: <N>",
        "%x = vector.broadcast %a : <N> to <NxN>\n %y = vector.broadcast %b : <N> to <NxN>\n"
        "%t = vector.transpose %x, [1, 0] : <NxN> to <NxN>\n %r = arith.mulf %y, %t : <NxN>",
        "outerproduct %arg0, %arg1",
        "mulf",
    ),
    case(
        "fold_arith_extension",
        "%x: <2x3 f16>, %y: <3xN f16>, %c: <2xN>, %m: <2xNx3 i1>",
        "%a = arith.extf %x : <2x3 f16> to <2x3>\n %b = arith.extf %y : <3xN f16> to <3xN>\n"
        + MASKED_PRODUCT,
        "contract.*<3xN f16>",
        "extf",
    ),
    case(
        "interleave_to_shuffle",
        "%a: <3>, %b: <3>",
        "%r = vector.interleave %a, %b : <3> -> <6>",
        "shuffle",
        "interleave",
    ),
    case(
        "lower_bitcast",
        "%a: <2xN i32>",
        "%r = vector.bitcast %a : <2xN i32> to <2xN>",
        "bitcast.*to <N>",
        "bitcast.*<2xN>",
    ),
    case(
        "lower_broadcast",
        "%a: <1xN>",
        "%r = vector.broadcast %a : <1xN> to <2x3xN>",
        "insert",
        "broadcast",
    ),
    case(
        "lower_contraction",
        "%a: <2x3>, %b: <3xN>, %c: <2xN>, %i: index",
        f"%m = vector.create_mask %c1, %c3, %i : <2xNx3 i1>\n{MASKED_PRODUCT}",
        "create_mask.*<2xN i1>",
        "<2xNx3 i1>",
    ),
    case("lower_contraction", FACTORS, MASKED_PRODUCT, "mask.*outerproduct", "contract"),
    case(
        'lower_contraction lowering_strategy = "parallelarith"',
        FACTORS,
        MASKED_PRODUCT,
        "mulf.*<2xN>",
        "contract|outerproduct",
    ),
    *(
        case(
            f'lower_contraction lowering_strategy = "{strategy}"',
            FACTORS.replace("N", "4"),
            MASKED_PRODUCT.replace("N", "4"),
            "mask.*vector.reduction",
            "contract",
        )
        for strategy in ("dot", "llvmintr", "matmulintrinsics")
    ),
    case(
        "lower_create_mask",
        "%i: index, %j: index",
        "%r = vector.create_mask %i, %c2, %j : <2x3xN i1>",
        "create_mask.*<N i1>",
        "create_mask.*,",
    ),
    case(
        "lower_gather",
        "%s: memref<4x4xf32>, %j: <2x2 index>, %m: <2x2 i1>, %p: <2x2>",
        "%r = vector.gather %s[%c1, %c2][%j], %m, %p"
        " : memref<4x4xf32>, <2x2 index>, <2x2 i1>, <2x2> into <2x2>",
        "scf.if",
        "gather",
    ),
    case(
        "lower_interleave",
        "%a: <2xN>, %b: <2xN>",
        "%x = vector.interleave %a, %b : <2xN> -> vector<2xMxf32>\n"
        "%y, %r = vector.deinterleave %x : vector<2xMxf32> -> <2xN>",
        "interleave.*: <N>",
        "interleave.*<2xN>",
    ),
    case(
        "lower_masked_transfers",
        SOURCE,
        f"%r = vector.mask %m {{ {READ} }} : <2xN i1> -> <2xN>",
        "%arg1, %arg3",
        "vector.mask",
    ),
    case("lower_masks", "", "%r = vector.constant_mask [2, 4] : <3xN i1>", "constant", "_mask"),
    case("lower_multi_reduction", *REDUCTION, "addf|vector.reduction", "multi_reduction"),
    case(
        'lower_multi_reduction lowering_strategy = "innerreduction"',
        *REDUCTION,
        "mask.*vector.reduction",
        "multi_reduction",
    ),
    case(
        "lower_outerproduct",
        "%a: <2>, %b: <N>, %c: <2xN>, %m: <2xN i1>",
        "%r = vector.mask %m { vector.outerproduct %a, %b, %c : <2>, <N> } : <2xN i1> -> <2xN>",
        "fma",
        "outerproduct",
    ),
    case(
        "lower_scan",
        "%a: <3xN>, %b: <N>",
        "%x, %y = vector.scan <add>, %a, %b {inclusive = false, reduction_dim = 0} : <3xN>, <N>\n"
        "%r = vector.insert %y, %x[0] : <N> into <3xN>",
        "addf",
        "scan",
    ),
    case(
        "lower_shape_cast",
        "%a: <2xN>",
        "%r = vector.shape_cast %a : <2xN> to vector<Mxf32>",
        "insert",
        "shape_cast",
    ),
    case(
        "lower_transfer max_transfer_rank = 2",
        SOURCE,
        f"%r = vector.transfer_read %s[%c1, %i], %p, %m {INSIDE} : memref<4x12xf32>, <2xN>",
        "maskedload",
        "transfer",
    ),
    case("lower_transpose", *TRANSPOSE, "insert", "transpose|shuffle"),
    case('lower_transpose lowering_strategy = "shuffle_1d"', *TRANSPOSE, "shuffle", "transpose"),
    case("lower_transpose avx2_lowering_strategy = true", *TRANSPOSE, "shuffle", "transpose"),
    case("materialize_masks", "%i: index", "%r = vector.create_mask %i : <N i1>", "cmpi", "mask"),
    case(
        "rank_reducing_subview_patterns",
        "%s: memref<1x12x1xf32>, %p: f32, %m: <Nx1 i1>",
        "%r = vector.transfer_read %s[%c0, %c1, %c0], %p, %m : memref<1x12x1xf32>, <Nx1>",
        "transfer_read.*memref<12xf32.*<N>",
    ),
    case(
        "reduction_to_contract",
        "%a: <3xN>, %b: <2x3xN>, %c: <2xN>, %m: <2x3xN i1>",
        "%x = vector.broadcast %a : <3xN> to <2x3xN>\n %p = arith.mulf %x, %b : <2x3xN>\n"
        "%r = vector.mask %m { vector.multi_reduction <add>, %p, %c [1] : <2x3xN> to <2xN> }"
        " : <2x3xN i1> -> <2xN>",
        "mask.*contract",
        "broadcast|mulf",
    ),
    *(
        case(
            "rewrite_narrow_types",
            f"%a: <2xN {wide}>",
            f"%x = arith.trunci %a : <2xN {wide}> to <2xN {narrow}>\n"
            f"%r = arith.{widen} %x : <2xN {narrow}> to <2xN {result}>",
            "deinterleave(.|\n)*vector.interleave",
            f"arith.*{narrow}>",
        )
        for wide, narrow, widen, result in (
            ("i8", "i4", "extsi", "i8"),
            ("i32", "i4", "uitofp", "f32"),
            ("i32", "i2", "extsi", "i32"),
            ("i8", "i2", "extui", "i16"),
        )
    ),
    *(
        case(
            "rewrite_narrow_types",
            f"%a: <16 {wide}>",
            f"%x = arith.trunci %a : <16 {wide}> to <16 i{bits}>\n"
            f"%y = vector.bitcast %x : <16 i{bits}> to <{16 * bits // 8} i8>\n"
            f"%z = arith.addi %y, %y : <{16 * bits // 8} i8>\n"
            f"%w = vector.bitcast %z : <{16 * bits // 8} i8> to <16 i{bits}>\n"
            f"%r = arith.{widen} %w : <16 i{bits}> to <16 {wide}>",
            "shuffle",
            f"xi{bits}>",
        )
        for wide, bits, widen in (
            ("i16", 5, "extui"),
            ("i8", 3, "extsi"),
            ("i64", 4, "extsi"),
            ("i32", 11, "extsi"),
        )
    ),
    case(
        "rewrite_narrow_types",
        "%a: <2xN i3>",
        "%r = vector.transpose %a, [1, 0] : <2xN i3> to <Nx2 i3>",
        "transpose.*<2xN i8>",
    ),
    case(
        "sink_mem_ops",
        "%s: memref<4x12xf32>, %p: f32",
        "%a = vector.load %s[%c1, %c1] : memref<4x12xf32>, <2xN>\n"
        "%x = vector.broadcast %p : f32 to <1>\n"
        "vector.store %x, %s[%c2, %c2] : memref<4x12xf32>, <1>\n"
        "%r = vector.extract %a[1] : <N> from <2xN> // <N>",
        "load.*<N>(.|\n)*memref.store",
        "extract|broadcast",
    ),
    case(
        "sink_ops",
        "%a: <N>, %b: <N>",
        "%x = vector.broadcast %a : <N> to <2xN>\n %y = vector.broadcast %b : <N> to <2xN>\n"
        "%r = arith.subf %x, %y : <2xN>",
        "subf.*<N>\n.*broadcast",
    ),
    case(f'{SPLIT} "vector-transfer"', SOURCE, MASKED_READ, r"scf.if.*\n.*\[true, true\]", "alloc"),
    case(f'{SPLIT} "linalg-copy"', SOURCE, f"%r = {READ.replace('N', '11')}", "memref.copy"),
    case(
        f'{SPLIT} "linalg-copy"',
        "%s: memref<4x4xf32>, %a: <2x3>, %i: index",
        "vector.transfer_write %a, %s[%i, %i] : <2x3>, memref<4x4xf32>",
        "memref.copy",
    ),
    case(
        f'{SPLIT} "force-in-bounds"',
        SOURCE,
        MASKED_READ.replace("[%i,", "[%c1,"),
        r"\[true, true\]",
        "scf.if",
    ),
    case(
        "transfer_permutation_patterns",
        SOURCE,
        "%r = vector.transfer_read %s[%i, %i], %p, %m"
        " {in_bounds = [false, true, false], permutation_map = affine_map<(i, j) -> (j, 0, i)>}"
        " : memref<4x12xf32>, <Nx3x2>",
        "broadcast.*\n.*transpose",
        "permutation_map",
    ),
    case("transfer_to_scf", SOURCE, MASKED_READ, "scf.for", "transfer.*<2xN>"),
    case("transfer_to_scf full_unroll = true", SOURCE, MASKED_READ, "if", "for|transfer.*<2xN>"),
    case(
        "unroll_from_elements",
        "%a: f32, %b: f32",
        "%r = vector.from_elements %a, %b, %b, %b : <2x2>",
        "from_elements.*<2>",
        "from_elements.*<2x2>",
    ),
    case(
        "unroll_to_elements",
        "%a: <2x2>",
        "%x:4 = vector.to_elements %a : <2x2>\n %r = arith.subf %x#2, %x#1 : f32",
        "to_elements.*<2>",
        "to_elements.*<2x2>",
    ),
]


def at_length(text, scalable):
    """M stands for twice N."""
    return re.sub(r"(?<=[<x])[NM](?=x)", lambda m: scalable.format(4 << (m[0] == "M")), text)


def inputs_for(text, vscale, seed):
    rng, arrays = np.random.default_rng(seed), []
    for type in func.signature(lookup(parse_module(text), "main")).inputs:
        shape = type.shape
        if isinstance(type, VectorType):
            shape = [size * vscale if flag else size for size, flag in zip(shape, type.scalable)]
        most = 2 ** min(bit_width(type.element) - 1, 5 if str(type.element)[0] == "f" else 30)
        low, high = {I1: (0, 2), INDEX: (0, 4)}.get(type.element, (-most, most))
        arrays.append(np.asarray(rng.integers(low, high, shape)).astype(interpret.dtype_of(type)))
    return arrays


@pytest.mark.parametrize(("sets", "text", "wanted", "unwanted"), CASES, ids=[c[0] for c in CASES])
def test_a_set_does_what_it_says(sets, text, wanted, unwanted):
    for form, pattern in (("{}", "{}"), ("[{}]", r"\[{}\]"))[: 1 + ("N" in text)]:
        program = at_length(text, form)
        module = scheduled(program, patterns(sets))
        printed = print_module(module)
        assert re.search(at_length(wanted, pattern), printed), printed
        assert not (unwanted and re.search(at_length(unwanted, pattern), printed)), printed
        for seed, vscale in enumerate((1, 2, 2)):
            assert_same_values(program, module, inputs_for(program, vscale, seed), vscale)


def test_every_set_has_a_case():
    assert sorted({sets.split()[0] for sets, *_ in CASES}) == SET_NAMES


def test_mlir_reads_what_the_sets_leave():
    modules = [scheduled(at_length(text, "[{}]"), patterns(sets)) for sets, text, *_ in CASES]
    assert len(mlir_opt([print_module(module) for module in modules])) == len(modules)


def random_schedule(rng, vscale):
    choices = sorted({sets for sets, *_ in CASES if "force-in-bounds" not in sets})
    steps = [patterns(*rng.sample(choices, rng.choice([2, 5, 12]))) for _ in range(2)]
    steps += rng.sample([CANONICALIZE, f"transform.vector.fix_vscale %f to {vscale} : {OP}", ""], 1)
    return rng.sample(steps, len(steps))


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_sets_keep_the_values_of_random_programs(first):
    for seed in range(first, first + 50):
        vscale = 1 + seed % 3
        text, inputs = generate(seed, vscale)
        module = scheduled(text, *random_schedule(random.Random(seed), vscale))
        assert_same_values(text, module, inputs, vscale)


@pytest.mark.parametrize("seed", range(8))
def test_random_programs_run_on_the_host(seed):
    text, inputs = generate(seed, 2)
    expected, schedule = (
        outcome(parse_module(text), inputs, 2),
        random_schedule(random.Random(seed), 2),
    )
    program = insitu.compile(text, schedule=script(*schedule), vector_bits=256, check=True)
    assert_same([*program(*inputs), *inputs], expected)
