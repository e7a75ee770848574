"""`insitu-opt`'s passes on loops, against the interpreter."""

import random

import numpy as np
import pytest
from support.flags import run_flags
from support.mlir_runner import converted, printed_by_runner

from insitu import interpret
from insitu.syntax import parse_module, print_module

M = "memref<9x9xi32>"
INPUTS = [np.arange(81, dtype=np.int32).reshape(9, 9) * n % 17 for n in (3, 5)]


def nest(written, read, other, end="7"):
    return f"""func.func @main(%a: {M}, %b: {M}) {{
      %n = arith.constant 8 : index
      affine.for %i = 1 to {end} {{ affine.for %j = 1 to 8 step 2 {{ affine.for %k = 1 to 6 {{
        %x = affine.load %a[{read}] : {M}
        %y = affine.load %b[{other}] : {M}
        %p = arith.muli %x, %y : i32
        %s = arith.subi %y, %p : i32
        affine.store %s, %a[{written}] : {M}
        %z = affine.load %a[{read}] : {M}
        %t = arith.addi %z, %y : i32
        affine.store %t, %a[{written}] : {M}
      }} }} }}
      return
    }}"""


def checked(text, flag):
    """The module after the pass, which has to leave the same in both arguments."""
    module, before, after = run_flags(parse_module(text), flag), np.array(INPUTS), np.array(INPUTS)
    interpret.run(parse_module(text), "main", list(before))
    interpret.run(module, "main", list(after))
    assert np.array_equal(before, after) and not np.array_equal(before, INPUTS), text
    return module


def count(module, name):
    return sum(op.name == name for op in module.walk())


@pytest.mark.parametrize(
    ("flag", "name", "number"),
    [
        ("affine-loop-tile{tile-sizes=3,2 tile-size=2 distinct-arguments}", "affine.for", 6),
        ("affine-loop-tile{tile-size=2}", "affine.for", 4),
        ("affine-loop-unroll{unroll-factor=2}", "arith.muli", 3),
        ("affine-loop-unroll{unroll-full unroll-num-reps=2}", "arith.muli", 20),
        ("affine-loop-unroll{unroll-full unroll-full-threshold=4}", "arith.muli", 4),
        ("affine-loop-unroll-jam{unroll-jam-factor=2 distinct-arguments}", "scf.for", 3),
        ("affine-loop-unroll-jam", "arith.muli", 6),
        ("affine-parallelize{distinct-arguments}", "affine.parallel", 2),
        ("affine-loop-coalescing", "scf.for", 1),
        ("affine-loop-normalize", "affine.apply", 3),
        ("affine-loop-tile{tile-size=4},affine-loop-normalize", "affine.apply", 4),
        ("lower-affine,scf-for-loop-peeling", "scf.for", 5),
        ("affine-scalrep", "affine.load", 2),
    ],
)
def test_each_pass_acts_and_keeps_values(flag, name, number):
    module = checked(nest("%i, %j", "%i, %j", "%i, %k"), flag)
    assert count(module, name) == number
    choices = random.Random(flag)
    indices = ["%i", "%j", "%k", "%i - 1", "%j + 1", "8 - %k", "(%i + %j) floordiv 2", "3"]
    for _ in range(8):
        written, read, other = (", ".join(choices.sample(indices, 2)) for _ in range(3))
        text = nest(written, choices.choice([written, read]), other, choices.choice(["7", "%n"]))
        checked(text, flag)


@pytest.mark.parametrize(
    ("written", "read", "options", "is_wide"),
    [
        ("%i, %k", "%i, %k", "distinct-arguments", True),
        ("%i, %k", "%i, %k", "", False),
        ("%i, %k", "%i, %k - 1", "distinct-arguments", False),
    ],
)
def test_only_independent_trips_become_lanes(written, read, options, is_wide):
    flag = f"affine-super-vectorize{{virtual-vector-size=4 test-fastest-varying=0 {options}}}"
    module = checked(nest(written, read, "%j, %k"), flag)
    assert bool(count(module, "vector.transfer_write")) == is_wide


def test_locations_are_stripped():
    module = run_flags(parse_module(nest("%i, %j", "%i, %j", "%i, %k")), "strip-debuginfo")
    assert not any(op.loc for op in module.walk())


def test_reductions_stay_in_order_among_parallel_loops():
    text = f"""func.func @main(%a: {M}, %b: {M}) {{
      linalg.matmul ins(%a, %a : {M}, {M}) outs(%b : {M})
      return
    }}"""
    module = checked(text, "convert-linalg-to-parallel-loops")
    assert (count(module, "scf.parallel"), count(module, "scf.for")) == (1, 1)


def test_unit_loops_go():
    row = "memref<1x9xi32, strided<[9, 1]>>"
    text = f"""func.func @main(%a: {M}, %b: {M}) {{
      %x = memref.subview %a[0, 0] [1, 9] [1, 1] : {M} to {row}
      %y = memref.subview %b[0, 0] [1, 9] [1, 1] : {M} to {row}
      linalg.add ins(%x, %y : {row}, {row}) outs(%y : {row})
      return
    }}"""
    flags = "linalg-generalize-named-ops,linalg-fold-unit-extent-dims,convert-linalg-to-loops"
    assert count(checked(text, flags), "scf.for") == 1


@pytest.mark.parametrize("loop", ["for", "parallel"])
def test_foralls(loop):
    text = f"""func.func @main(%a: {M}, %b: {M}) {{
      scf.forall (%i) in (9) {{
        %x = memref.load %a[%i, %i] : {M}
        memref.store %x, %b[%i, %i] : {M}
      }}
      return
    }}"""
    assert count(checked(text, f"scf-forall-to-{loop}"), f"scf.{loop}")


def test_layouts_move_into_indices():
    tiled = "memref<10xindex, affine_map<(i) -> (i mod 4, i floordiv 4)>>"
    text = f"""func.func @fill(%m: {tiled}) {{
      affine.for %i = 0 to 10 {{ affine.store %i, %m[9 - %i] : {tiled} }}
      return
    }}
    func.func @main() {{
      %m = memref.alloc() : {tiled}
      call @fill(%m) : ({tiled}) -> ()
      affine.for %i = 0 to 10 {{
        %x = memref.load %m[%i] : {tiled}
        vector.print %x : index
      }}
      return
    }}"""
    assert "memref<4x3xindex>" in print_module(run_flags(parse_module(text), "normalize-memrefs"))
    printed = printed_by_runner(converted(text, "normalize-memrefs"))
    assert printed.split() == list("9876543210")
