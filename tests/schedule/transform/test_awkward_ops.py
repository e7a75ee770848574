"""Ops that no plain slice tiles, sums that subtract, and producers that a tile needs twice."""

import numpy as np
import pytest
from support.differential import assert_preserved, assert_same, reference
from support.schedules import apply, match, script

import insitu
from insitu.errors import CompileError
from insitu.simplify import canonicalize, cse
from insitu.syntax import parse_module, print_module

STEP = "transform.structured."
TILINGS = {
    "for": f"%t, %l = {STEP}tile_using_for %op tile_sizes [5] : (OP) -> (OP, OP)",
    "split": f"%t = {STEP}split %op after 5 {{dimension = 0}} : OP",
    "fuse": f"%t, %l = {STEP}fuse %op tile_sizes [5] : (OP) -> (OP, OP)",
    "threads": f"%t, %l = {STEP}tile_using_forall %op num_threads [5] : (OP) -> (OP, OP)",
}
REDUCTIONS = [
    f"%f, %p, %c, %l = {STEP}tile_reduction_using_for %op by tile_sizes = [5]",
    f"%f, %p, %c, %l = {STEP}tile_reduction_using_forall %op by num_threads = [5]",
    f"%f, %p, %c, %l = {STEP}split_reduction %op {{split_factor = 3, insert_split_dimension = 0}}",
]


def generic(read, written, shape, body, kind="parallel", on="tensor", element="i32"):
    """`%a` is read at `read`, `%b` along the loop, and `%c` is written at `written`."""
    row, out = f"{on}<12x{element}>", f"{on}<{shape}{element}>"
    maps = ", ".join(f"affine_map<(i) -> ({index})>" for index in (read, "i", written))
    result, end = ("%r =", f"-> {out} return %r") if on == "tensor" else ("", "return %c")
    text = f"""func.func @main(%a: {row}, %b: {row}, %c: {out}) -> {out} {{
      {result} linalg.generic {{indexing_maps = [{maps}], iterator_types = ["{kind}"]}}
          ins(%a, %b : {row}, {row}) outs(%c : {out}) {{
      ^bb0(%x: {element}, %y: {element}, %s: {element}):
        {body.replace("T", element)}
        linalg.yield %z : {element}
      }} {end} : {out}
    }}"""
    rng, dtype = np.random.default_rng(0), {"i32": np.int32, "f32": np.float32}[element]
    shapes = [12, 12, [int(size) for size in shape.split("x")[:-1]]]
    return text, [rng.integers(-99, 99, each).astype(dtype) for each in shapes]


def scheduled(text, inputs, steps):
    """Interpreted and compiled, it gives the same values. Returns the ops."""
    module = assert_preserved(text, inputs, lambda module: apply(module, script(steps)))
    found = insitu.compile(text + script(steps))(*map(np.array, inputs))
    assert_same(found, reference(text, inputs))
    canonicalize(module)
    cse(module)
    return [op.name for op in module.walk()]


MIXED = "%p = arith.muli %x, %y : T  %z = arith.subi %p, %s : T"
SUBTRACTED = "%p = arith.subi %s, %x : T  %z = arith.addi %y, %p : T"


@pytest.mark.parametrize("how", TILINGS)
@pytest.mark.parametrize(
    ("read", "written", "shape"),
    [
        ("i floordiv 3", "i", "12x"),
        ("(i * 5 + 1) mod 7", "11 - i", "12x"),
        ("11 - i", "i floordiv 4, i mod 4", "3x4x"),
    ],
)
def test_any_map_is_tiled(read, written, shape, how):
    names = scheduled(*generic(read, written, shape, MIXED), match("linalg.generic") + TILINGS[how])
    assert "tensor.extract" in names and "tensor.extract_slice" in names


@pytest.mark.parametrize("written", ["i mod 4", "i floordiv 3"])
def test_iterations_that_meet_in_an_element(written):
    steps = match("linalg.generic") + TILINGS["for"]
    assert "scf.for" in scheduled(*generic("i", written, "4x", SUBTRACTED, "reduction"), steps)
    text, inputs = generic("i", written, "4x", MIXED, "reduction")
    with pytest.raises(CompileError, match="no slice holds"):
        scheduled(text, inputs, steps)


def test_buffers():
    text, inputs = generic("11 - i", "i", "12x", MIXED, on="memref")
    steps = script(match("linalg.generic") + TILINGS["for"])
    module = apply(parse_module(text), steps)
    assert {"scf.for", "memref.load"} <= {op.name for op in module.walk()}
    assert_same(reference(print_module(module), inputs), reference(text, inputs))


def test_the_start_of_an_output_with_gaps_is_not_fused():
    text, inputs = generic("i", "2 * i", "30x", MIXED)
    type = "tensor<30xi32>"
    start = f"%d = linalg.add ins(%c, %c : {type}, {type}) outs(%c : {type}) -> {type} %r ="
    text = text.replace("outs(%c", "outs(%d").replace("%r =", start)
    assert "scf.for" in scheduled(text, inputs, match("linalg.generic") + TILINGS["fuse"])


def test_a_producer_that_repeats_its_input_is_fused():
    text, inputs = generic("i floordiv 3", "i", "12x", MIXED)
    type = "tensor<12xi32>"
    last = f"%n = linalg.add ins(%r, %b : {type}, {type}) outs(%a : {type}) -> {type} return %n"
    names = scheduled(
        text.replace("return %r", last), inputs, match("linalg.add") + TILINGS["fuse"]
    )
    assert names.index("scf.for") < names.index("linalg.generic")


@pytest.mark.parametrize("step", REDUCTIONS, ids=["for", "forall", "split"])
@pytest.mark.parametrize(
    ("body", "element"),
    [(SUBTRACTED, "i32"), ("%p = arith.mulf %x, %y : T  %z = arith.subf %s, %p : T", "f32")],
)
def test_a_sum_that_subtracts_is_split(step, body, element):
    steps = f"{match('linalg.generic')} {step} : (OP) -> (OP, OP, OP, OP)"
    assert "linalg.fill" in scheduled(
        *generic("i", "", "", body, "reduction", element=element), steps
    )


def test_an_alternating_sum_is_not_split():
    steps = f"{match('linalg.generic')} {REDUCTIONS[0]} : (OP) -> (OP, OP, OP, OP)"
    with pytest.raises(CompileError, match="associative"):
        scheduled(*generic("i", "", "", MIXED, "reduction"), steps)


CONSUMERS = {
    "unread": "%r = linalg.max ins(%m, %a : M, M) outs(%m : M) -> M",
    "indirect": """%n = linalg.add ins(%m, %a : M, M) outs(%b : M) -> M
        %r = linalg.max ins(%n, %a : M, M) outs(%m : M) -> M""",
    "read": """%r = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>,
        affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
        ins(%m : M) outs(%m : M) {
        ^bb0(%x: f32, %y: f32): %z = arith.mulf %x, %y : f32  linalg.yield %z : f32 } -> M""",
}
FUSIONS = {
    "fuse": f"%t, %l:2 = {STEP}fuse %op tile_sizes [4, 5] : (OP) -> (OP, OP, OP)",
    "containing": f"""%t, %l = {STEP}tile_using_forall %op tile_sizes [4, 5] : (OP) -> (OP, OP)
        %p = {STEP}match ops{{["linalg.matmul", "linalg.add"]}} in %root : (OP) -> OP
        %f, %c = {STEP}fuse_into_containing_op %p into %l : (OP, OP) -> (OP, OP)""",
}


@pytest.mark.parametrize("how", FUSIONS)
@pytest.mark.parametrize("kind", CONSUMERS)
def test_a_producer_that_is_also_the_destination_is_computed_once(kind, how):
    text = f"""func.func @main(%a: M, %b: M) -> M {{
      %m = linalg.matmul ins(%a, %b : M, M) outs(%a : M) -> M
      {CONSUMERS[kind]}
      return %r : M
    }}""".replace("M", "tensor<9x9xf32>")
    inputs = list(np.random.default_rng(0).integers(-5, 5, (2, 9, 9)).astype(np.float32))
    last = "linalg.generic" if kind == "read" else "linalg.max"
    names = scheduled(text, inputs, match(last) + FUSIONS[how])
    assert names.count("linalg.matmul") == 1
    assert names.index("scf.for" if how == "fuse" else "scf.forall") < names.index("linalg.matmul")


def test_the_scratch_of_a_ragged_tile_is_bounded_by_the_tile():
    text = """func.func @main(%a: M, %b: M, %c: M) -> M {
      %m = linalg.matmul ins(%a, %b : M, M) outs(%c : M) -> M
      return %m : M
    }""".replace("M", "tensor<?x?xf32>")
    tiling = (
        f"%t, %l:3 = {STEP}tile_using_for %op tile_sizes [64, 24, 30] : (OP) -> (OP, OP, OP, OP)"
    )
    program = insitu.compile(
        text + script(match("linalg.matmul") + tiling), target="x86-64-v3", threads=1
    )
    assert program.arena_bytes <= 4 * 30 * (64 + 24)


def test_a_reversed_buffer_is_staged_unless_it_may_overlap():
    text, inputs = generic("i", "11 - i", "12x", MIXED, on="memref")
    steps, type = script(match("linalg.generic") + TILINGS["for"]), "memref<12xi32>"
    with pytest.raises(CompileError, match="no slice holds"):
        apply(parse_module(text), steps)
    own = f"%d = memref.alloc() : {type} memref.copy %c, %d : {type} to {type} linalg.generic"
    text = text.replace("outs(%c", "outs(%d").replace("return %c", "return %d")
    module = apply(parse_module(text := text.replace("linalg.generic", own)), steps)
    assert "scf.for" in {op.name for op in module.walk()}
    assert_same(reference(print_module(module), inputs), reference(text, inputs))
