"""Vector ops, natively and in the interpreter."""

import itertools
import re

import numpy as np
import pytest
from support.native import check, compile_as_written

from insitu import targets
from insitu.backend.objects import optimize
from insitu.errors import CompileError
from insitu.interpret import dtype_of
from insitu.syntax import parse_type


def random(type, seed=0):
    """Small whole numbers, so that sums are exact in any order. A dynamic size is 7."""
    parsed = parse_type(type)
    shape = [7 if size is None else size for size in (*parsed.shape, *parsed.element.shape)]
    low, high = (0, 2) if type.endswith("i1>") else (1, 4) if "f16" in type else (-9, 10)
    numbers = np.random.default_rng(seed).integers(low, high, shape)
    return np.asarray(numbers).astype(dtype_of(parsed))


def expand(text):
    """`<2x3xf32>` stands for a vector, and a missing element for f32."""
    text = re.sub(r"(?<![\w>])<([\d\[\]x]*\d\]?)>", r"<\1xf32>", text)
    return re.sub(r"(?<![\w>])<([\d\[\]x]*(?:b?f\d+|i\d+|index))>", r"vector<\1>", text)


def check_body(parameters, body, result=None, indices=((),), **options):
    """The parameters are %a, %b, ...; then come the indices %i, %j. The body defines %r."""
    types = [expand(type) for type in parameters.split("; ") if type]
    names = [f"%{name}: {type}" for name, type in zip("abcdef", types)]
    names += [f"%{name}: index" for name, _ in zip("ijk", indices[0])]
    ending = f"return %r : {result}" if result else "return"
    text = expand(f"""func.func @main({", ".join(names)}) -> ({result or ""}) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      {body}
      {ending}
    }}""")
    arrays = [random(type, seed) for seed, type in enumerate(types)]
    return check(text, *([*arrays, *map(np.int64, at)] for at in indices), **options)


MOVES = [
    ("f32", "broadcast %a : f32 to <2x3>", "<2x3>"),
    ("<3x1>", "broadcast %a : <3x1> to <2x3x5>", "<2x3x5>"),
    ("<f32>", "broadcast %a : <f32> to <4>", "<4>"),
    ("<4x6>", "shape_cast %a : <4x6> to <3x8>", "<3x8>"),
    ("<8x1>", "shape_cast %a : <8x1> to <8>", "<8>"),
    ("<1>", "shape_cast %a : <1> to <f32>", "<f32>"),
    ("<2x3x5>", "transpose %a, [2, 0, 1] : <2x3x5> to <5x2x3>", "<5x2x3>"),
    ("<3x2>; <2x2>", "shuffle %a, %b [4, 0, 2] : <3x2>, <2x2>", "<3x2>"),
    ("<3>; <5>", "shuffle %a, %b [7, 0, 3, 3] : <3>, <5>", "<4>"),
    ("<f32>; <f32>", "shuffle %a, %b [1, 0] : <f32>, <f32>", "<2>"),
    ("<2x3>; <2x3>", "interleave %a, %b : <2x3> -> <2x6>", "<2x6>"),
    ("<2x6>", "deinterleave %a : <2x6> -> <2x3>", "<2x3>"),
    ("<2x3x4>", "extract %a[1] : <3x4> from <2x3x4>", "<3x4>"),
    ("<2x3x4>", "extract %a[1, 2, 3] : f32 from <2x3x4>", "f32"),
    ("<f32>", "extract %a[] : f32 from <f32>", "f32"),
    ("<4>; <2x3x4>", "insert %a, %b[1, 2] : <4> into <2x3x4>", "<2x3x4>"),
    ("f32; <2x4>", "insert %a, %b[1, 2] : f32 into <2x4>", "<2x4>"),
    ("f32; <f32>", "insert %a, %b[] : f32 into <f32>", "<f32>"),
    ("f32; f32", "from_elements %a, %b, %b, %a : <2x2>", "<2x2>"),
    ("<4x8>", "extract_strided_slice %a {offsets = [1, 2], sizes = [2, 3], strides = [1, 1]} : <4x8> to <2x3>", "<2x3>"),
    ("<2x3>; <2x4x8>", "insert_strided_slice %a, %b {offsets = [1, 1, 4], strides = [1, 1]} : <2x3> into <2x4x8>", "<2x4x8>"),
    ("<2>; <[8]>", "scalable.insert %a, %b[4] : <2> into <[8]>", "<[8]>"),
    ("<[8]>", "scalable.extract %a[4] : <2> from <[8]>", "<2>"),
    ("<2x4xi16>", "bitcast %a : <2x4xi16> to <2x2xi32>", "<2x2xi32>"),
    ("<16xi1>", "bitcast %a : <16xi1> to <2xi8>", "<2xi8>"),
    ("", "step : <5xindex>", "<5xindex>"),
    ("", "vscale", "index"),
    ("", "constant_mask [2, 3] : <3x4xi1>", "<3x4xi1>"),
    ("", "constant_mask [1] : <i1>", "<i1>"),
    ("<2x3>; <2x3>", "fma %a, %b, %a : <2x3>", "<2x3>"),
    ("<3>; <5>", "outerproduct %a, %b : <3>, <5>", "<3x5>"),
    ("<3>; f32; <3>", "outerproduct %a, %b, %c : <3>, f32", "<3>"),
    ("<3xi8>; <5xi8>; <3x5xi8>", "outerproduct %a, %b, %c {kind = #vector.kind<maxsi>} : <3xi8>, <5xi8>", "<3x5xi8>"),
]  # fmt: skip


@pytest.mark.parametrize(("parameters", "op", "result"), MOVES, ids=[m[1][:40] for m in MOVES])
def test_op(parameters, op, result):
    names = "%s, %r" if op.startswith("deinterleave") else "%r"
    check_body(parameters, f"{names} = vector.{op}", result)


@pytest.mark.parametrize(("rows", "columns"), [(8, 8), (6, 16), (16, 5), (3, 3), (9, 2), (1, 7)])
@pytest.mark.parametrize("element", ["f32", "f64", "i8", "i1"])
def test_transpose(rows, columns, element):
    source, result = f"<{rows}x{columns}x{element}>", f"<{columns}x{rows}x{element}>"
    check_body(source, f"%r = vector.transpose %a, [1, 0] : {source} to {result}", result)


def test_dynamic_positions():
    body = """%x = vector.extract %a[%i, %j] : f32 from <3x4>
      %y = vector.extract %a[%i] : <4> from <3x4>
      %z = vector.insert %x, %b[%j, 1, %i] : f32 into <4x2x4>
      %r = vector.insert %y, %z[%i, 0] : <4> into <4x2x4>"""
    check_body("<3x4>; <4x2x4>", body, "<4x2x4>", list(itertools.product(range(3), range(4))))


def test_create_mask_clamps():
    bounds = list(itertools.product([-1, 0, 2, 9], [-(2**40), 3, 2**32]))
    check_body("", "%r = vector.create_mask %i, %j : <3x5xi1>", "<3x5xi1>", bounds)


KINDS = [(kind, "f32") for kind in ("add", "mul", "minimumf", "maximumf", "minnumf", "maxnumf")]
KINDS += [(kind, "i16") for kind in ("add", "mul", "minsi", "maxsi", "minui", "maxui", "xor")]
KINDS += [("and", "i1"), ("or", "i1"), ("add", "bf16")]


@pytest.mark.parametrize(("kind", "element"), KINDS)
def test_reduction(kind, element):
    type = f"<7x{element}>"
    body = f"""%x = vector.reduction <{kind}>, %a : {type} into {element}
      %r = vector.mask %b {{ vector.reduction <{kind}>, %c, %x : {type} into {element} }} : <7xi1> -> {element}"""
    check_body(f"{type}; <7xi1>; {type}", body, element, tolerance=1e-6)


@pytest.mark.parametrize("axes", [[], [0], [1], [2], [0, 1], [0, 2], [2, 1], [0, 1, 2]], ids=str)
@pytest.mark.parametrize("strict_fp", [False, True])
def test_multi_reduction(axes, strict_fp):
    kept = [size for axis, size in enumerate((2, 5, 19)) if axis not in axes]
    result = f"<{'x'.join(map(str, kept))}>" if kept else "f32"
    op = f"vector.multi_reduction <add>, %a, %b {axes} : <2x5x19> to {result}"
    body = f"%r = vector.mask %c {{ {op} }} : <2x5x19xi1> -> {result}"
    check_body(f"<2x5x19>; {result}; <2x5x19xi1>", body, result, strict_fp=strict_fp)


def test_strict_reduction_keeps_its_order():
    text = expand("""func.func @main(%a: <16>, %b: f32) -> f32 {
      %r = vector.reduction <add>, %a, %b : <16> into f32
      return %r : f32
    }""")
    terms = np.array([1] * 15 + [-(2**24)], np.float32)
    assert compile_as_written(text, strict_fp=True)(terms, 2.0**24)[0] == 0


@pytest.mark.parametrize(
    "spec",
    ["mk,kn->mn", "km,nk->nm", "mk,nk->mn", "mk,k->m", "km,k->m", "k,k->", "mk,km->", "bmk,bkn->bmn"],
)  # fmt: skip
@pytest.mark.parametrize(("element", "wide"), [("f32", "f32"), ("i8", "i32"), ("f16", "f32")])
def test_contract(spec, element, wide):
    sizes, operands = {"b": 2, "m": 4, "n": 5, "k": 6}, re.split(",|->", spec)
    dims = sorted(set("".join(operands)))

    def type(axes, scalar):
        return f"<{''.join(f'{sizes[a]}x' for a in axes)}{scalar}>" if axes else scalar

    lhs, rhs, acc = map(type, operands, (element, element, wide))
    maps = ", ".join(f"affine_map<({', '.join(dims)}) -> ({', '.join(o)})>" for o in operands)
    kinds = ", ".join('"parallel"' if dim in operands[2] else '"reduction"' for dim in dims)
    op = f"vector.contract {{indexing_maps = [{maps}], iterator_types = [{kinds}]}} %a, %b, {{}} : {lhs}, {rhs} into {acc}"
    body = f"""%x = {op.replace("{}", "%c")}
      %r = vector.mask %d {{ {op.replace("{}", "%x")} }} : {type(dims, "i1")} -> {acc}"""
    check_body(f"{lhs}; {rhs}; {acc}; {type(dims, 'i1')}", body, acc)


@pytest.mark.parametrize(("axis", "initial"), [(0, "<4>"), (1, "<3>")])
@pytest.mark.parametrize("inclusive", ["true", "false"])
def test_scan(axis, initial, inclusive):
    op = f"vector.scan <add>, %a, %b {{inclusive = {inclusive}, reduction_dim = {axis}}} : <3x4>, {initial}"
    check_body(f"<3x4>; {initial}", f"%r, %s = {op}", "<3x4>", tolerance=1e-6)
    check_body(f"<3x4>; {initial}", f"%s, %r = {op}", initial, tolerance=1e-6)


LAYOUTS = [
    "?x?xf32",
    "7x7xi1",
    "7x7xf64, strided<[1, 7]>",
    "7x7xi8, strided<[30, 3], offset: 2>",
    "7x7xf32, strided<[-7, -1], offset: ?>",
    "7x7xf32, strided<[100, 9]>",
    "7x?xf16, strided<[?, ?], offset: ?>",
]
# The results of the map, the vector's shape, the mask's shape.
MAPS = [("i, j", "3x4", "3x4"), ("j, i", "5x4", "4x5"), ("i", "4", "4"), ("j", "1", "1")]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("results", "shape", "mask"), [*MAPS, ("j, 0", "3x4", "3"), ("0, i", "2x4", "4")])  # fmt: skip
def test_transfers(layout, results, shape, mask):
    element = layout.partition(",")[0].rpartition("x")[2]
    memref, type = f"memref<{layout}>", f"<{shape}x{element}>"
    lines, total = [], "%d"
    for n, (inside, masked) in enumerate(itertools.product([True, False], ["", ", %e"])):
        flags = ", ".join(str(inside or r == "0").lower() for r in results.split(", "))
        attributes = (
            f"{{permutation_map = affine_map<(i, j) -> ({results})>, in_bounds = [{flags}]}}"
        )
        source, target = ("%c1, %c0", "%c0, %c1") if inside else ("%i, %j", "%j, %i")
        lines.append(f"%v{n} = vector.transfer_read %a[{source}], %c{masked} {attributes} : {memref}, {type}")  # fmt: skip
        if "0" not in results:
            lines.append(f"vector.transfer_write %v{n}, %b[{target}]{masked} {attributes} : {type}, {memref}")  # fmt: skip
        lines.append(f"%s{n} = vector.insert %v{n}, {total}[{n}] : {type} into <4x{type[1:]}")
        total = f"%s{n}"
    body = "\n".join(lines).replace(f"{total} =", "%r =")
    parameters = f"{memref}; {memref}; {element}; <4x{type[1:]}; <{mask}xi1>"
    check_body(parameters, body, f"<4x{type[1:]}", [(0, 0), (5, 2), (1, 6), (6, 6)])


@pytest.mark.parametrize("element", ["f32", "f64", "i8"])
@pytest.mark.parametrize("stride", [1, 2, 9])
def test_rows_that_are_no_power_of_two(element, stride):
    memref, type = f"memref<2x30x{element}, strided<[300, {stride}]>>", f"<2x19x{element}>"
    body = f"""%v = vector.transfer_read %a[%c0, %i], %b, %c : {memref}, {type}
      %w = vector.transfer_read %a[%c0, %c1], %b {{in_bounds = [true, true]}} : {memref}, {type}
      %r = arith.select %c, %v, %w : <2x19xi1>, {type}
      vector.transfer_write %r, %a[%c0, %j] : {type}, {memref}"""
    check_body(f"{memref}; {element}; <2x19xi1>", body, type, [(0, 20), (17, 3)])


@pytest.mark.parametrize("size", [1, 3, 4, 5])
def test_transfers_past_a_static_edge(size):
    body = f"""%r = vector.transfer_read %a[%c0, %c0], %c : memref<2x{size}xf32>, <3x8>
      vector.transfer_write %d, %b[%c1, %c0] : <3x8>, memref<2x{size}xf32>"""
    check_body(f"memref<2x{size}xf32>; memref<2x{size}xf32>; f32; <3x8>", body, "<3x8>")


def test_transfers_of_rank_zero_and_of_vector_elements():
    body = """%x = vector.transfer_read %a[], %c : memref<f32>, <f32>
      vector.transfer_write %x, %b[%c1] : <f32>, memref<2xf32>"""
    check_body("memref<f32>; memref<2xf32>; f32", body)
    body = """%r = vector.transfer_read %a[%i], %b : memref<3x<2x4>>, <2x2x4>
      vector.transfer_write %r, %a[%c0] : <2x2x4>, memref<3x<2x4>>""".replace("x<2x4>", "xvector<2x4xf32>")  # fmt: skip
    check_body("memref<3xvector<2x4xf32>>; <2x4>", body, "<2x2x4>", [(1,), (2,)])


def test_a_lane_is_read_before_a_later_store():
    body = """%v = vector.load %a[%c0] : memref<8xf32>, <8>
      vector.store %b, %a[%c0] : memref<8xf32>, <8>
      %r = vector.outerproduct %v, %b : <8>, <8>"""
    check_body("memref<8xf32>; <8>", body, "<8x8>")


@pytest.mark.parametrize("element", ["f32", "i8", "i1"])
def test_masked_and_indexed_memory(element):
    memref, type = f"memref<3x16x{element}>", f"<8x{element}>"
    body = f"""%at = arith.constant dense<[7, 0, 3, 9, 1, 12, 5, 4]> : <8xi32>
      %x = vector.maskedload %a[%c0, %c1], %b, %c : {memref}, <8xi1>, {type} into {type}
      %y = vector.expandload %a[%c1, %c1], %d, %x : {memref}, <8xi1>, {type} into {type}
      %r = vector.gather %a[%c1, %c1][%at], %e, %y : {memref}, <8xi32>, <8xi1>, {type} into {type}
      vector.maskedstore %a[%i, %c0], %d, %x : {memref}, <8xi1>, {type}
      vector.compressstore %a[%c0, %c1], %b, %y : {memref}, <8xi1>, {type}
      vector.scatter %a[%c1, %c0][%at], %d, %r : {memref}, <8xi32>, <8xi1>, {type}"""
    check_body(f"{memref}; <8xi1>; {type}; <8xi1>; <8xi1>", body, type, [(2,)])


@pytest.mark.skipif(not targets.host().has("avx2"), reason="reads x86 assembly")
@pytest.mark.parametrize(("rows", "columns"), [(6, 16), (4, 24), (4, 10)])
def test_a_register_tile_stays_in_registers(rows, columns):
    body = """%zero = arith.constant 0.0 : f32
      %r = scf.for %k = %c0 to %i step %c1 iter_args(%acc = %c) -> <6x16> {
        %x = vector.transfer_read %a[%c0, %k], %zero {in_bounds = [true], permutation_map = affine_map<(i, j) -> (i)>} : memref<6x9xf32>, <6>
        %y = vector.transfer_read %b[%k, %c0], %zero {in_bounds = [true]} : memref<9x16xf32>, <16>
        %next = vector.outerproduct %x, %y, %acc : <6>, <16>
        scf.yield %next : <6x16>
      }"""
    parts = ("memref<6x9xf32>; memref<9x16xf32>; <6x16>", body, "<6x16>")
    sized = (part.replace("<6", f"<{rows}").replace("16", str(columns)) for part in parts)
    program = check_body(*sized, [(9,)], target=targets.named("x86-64-v3"))
    (loop,) = re.findall(
        r"(?s)(\.LBB\w+):((?:(?!\.LBB).)*vfmadd(?:(?!\.LBB).)*)\1", program.assembly
    )
    assert not re.search(r"%rsp|vperm|vshuf|vinsert|vbroadcastss\s+%", loop[1])


@pytest.mark.parametrize(
    ("cell", "type"), [("f32", "4xi32"), ("i8", "4xi32"), ("vector<4xf32>", "1x8xf32")]
)
def test_a_transfer_does_not_reinterpret_elements(cell, type):
    text = f"""func.func @main(%m: memref<8x{cell}>, %i: index, %p: {cell}) -> vector<{type}> {{
      %v = vector.transfer_read %m[%i], %p : memref<8x{cell}>, vector<{type}>
      return %v : vector<{type}>
    }}"""
    with pytest.raises(CompileError, match=r":2:.*takes elements of type"):
        compile_as_written(text)


def test_passing_many_odd_rows_is_not_optimized():
    text = """func.func @main(%a: vector<7xi8>) -> vector<200x7xi8> {
      %r = vector.broadcast %a : vector<7xi8> to vector<200x7xi8>
      return %r : vector<200x7xi8>
    }"""
    generated = check(text, [np.arange(7, dtype=np.int8)])._generated
    assert {level for _, level in optimize._modules(generated)} == {0}


def test_the_rows_of_a_large_vector_pass_through_memory():
    rows, both = "vector<12x100xi32>", "(vector<12x100xi32>, i32, vector<12x100xi32>)"
    text = f"""
    func.func @swap(%a: {rows}, %n: i32, %b: {rows}) -> {both} attributes {{no_inline}} {{
      return %b, %n, %a : {rows}, i32, {rows}
    }}
    func.func @main(%a: {rows}, %n: i32, %b: {rows}) -> {both} {{
      %r:3 = func.call @swap(%a, %n, %b) : {both} -> {both}
      return %r#0, %r#1, %r#2 : {rows}, i32, {rows}
    }}"""
    a, b = np.arange(2400, dtype=np.int32).reshape(2, 12, 100)
    check(text, [a, np.int32(7), b])
