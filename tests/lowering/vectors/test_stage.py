"""What `lower_vectors` leaves is what the code generator knows, and has the same values."""

import itertools
import re

import numpy as np
import pytest
from support.native import assert_same, check

from insitu import interpret
from insitu.errors import CompileError
from insitu.interpret import dtype_of
from insitu.lowering.vectors import stage
from insitu.lowering.vectors.dots import dot_instruction
from insitu.syntax import parse_module
from insitu.targets import named

VSCALE = 2
SIZES = {"b": 2, "m": 2, "n": 4, "k": 3}


def vector(axes, element, scalable):
    sizes = [f"[{SIZES[axis]}]" if axis in scalable else str(SIZES[axis]) for axis in axes]
    return f"vector<{'x'.join([*sizes, element])}>" if axes else element


def contraction(spec, type, element):
    lhs, rhs, acc = operands = re.split(",|->", spec)
    axes = sorted(set(lhs + rhs))
    maps = ", ".join(f"affine_map<({', '.join(axes)}) -> ({', '.join(o)})>" for o in operands)
    kinds = ", ".join('"parallel"' if axis in acc else '"reduction"' for axis in axes)
    types = [type(own, "f16" if element == "f32" else "i8") for own in (lhs, rhs)]
    op = f"contract {{indexing_maps = [{maps}], iterator_types = [{kinds}]}} %a, %b, %c"
    result = type(acc, element)
    return f"{op} : {', '.join(types)} into {result}", [*types, result], axes


def multi_reduction(spec, type, element):
    axes, kept = spec.split("->")
    reduced = [number for number, axis in enumerate(axes) if axis not in kept]
    types = [type(axes, element), type(kept, element)]
    return f"multi_reduction <add>, %a, %b {reduced} : {' to '.join(types)}", types, axes


def outer_product(spec, type, element):
    types = [type(axes, element) for axes in ("m", "n", "mn")]
    return f"outerproduct %a, %b, %c : {', '.join(types[:2])}", types, "mn"


CASES = [
    *((contraction, spec) for spec in ("mk,kn->mn", "km,nk->nm", "mk,nk->mn", "k,k->", "mk,km->")),
    (contraction, "bmk,bkn->bmn"),
    *((multi_reduction, spec) for spec in ("mnk->mk", "mnk->n", "mnk->mn", "mnk->", "mn->mn")),
    (outer_product, "m,n->mn"),
]


@pytest.mark.parametrize(("make", "spec"), CASES, ids=[spec for _, spec in CASES])
@pytest.mark.parametrize("scalable", ["", "n", "k", "mn", "mnk"])
def test_values_stay(make, spec, scalable):
    """With `strict_fp` to the bit, on numbers whose sum depends on its order."""
    rng = np.random.default_rng(0)
    for element, is_masked, strict_fp in itertools.product(["f32", "i32"], *[[False, True]] * 2):
        op, types, axes = make(spec, lambda axes, e: vector(axes, e, scalable), element)
        op, result, mask = f"vector.{op}", types[-1], vector(axes, "i1", scalable)
        if is_masked:
            op = f"vector.mask %m {{ {op} }} : {mask} -> {result}"
        names = ", ".join(f"%{name}: {type}" for name, type in zip("abc", types))
        text = f"""func.func @main({names}, %m: {mask}) -> {result}
            attributes {{insitu.vscale = {VSCALE}}} {{
          %r = {op}
          return %r : {result}
        }}"""
        module, inputs = parse_module(text), []
        for type in (argument.type for argument in module.body.first.body.args):
            flags = getattr(type, "scalable", ())
            shape = [size * VSCALE if flag else size for size, flag in zip(type.shape, flags)]
            numbers = rng.random(shape) < 0.6 if "i1>" in str(type) else rng.normal(0, 9, shape)
            inputs.append(np.asarray(numbers).astype(dtype_of(type)))
        (want,) = interpret.run(module, "main", inputs)
        stage.lower_vectors(module, named("sve"), strict_fp)
        for left in module.walk():
            assert left.name not in ("vector.mask", "vector.outerproduct")
            if left.name == "vector.contract":
                assert element == "i32" and dot_instruction(left, named("sve"))
            if left.name == "vector.multi_reduction":
                assert left.props["reduction_dims"] == (left.result.type.rank,)
        (got,) = interpret.run(module, "main", inputs)
        assert_same(np.asarray(got), np.asarray(want), 0 if strict_fp else 1e-3)


def test_a_passthru_follows_the_transposed_mask():
    text = """func.func @main(%s: memref<3x2xf32>, %m: vector<3x2xi1>, %o: vector<2x4x3xf32>)
        -> vector<2x4x3xf32> {
      %i = arith.constant 0 : index
      %p = arith.constant 0.0 : f32
      %r = vector.mask %m, %o {
        vector.transfer_read %s[%i, %i], %p {in_bounds = [true, true, true],
          permutation_map = affine_map<(i, j) -> (j, 0, i)>} : memref<3x2xf32>, vector<2x4x3xf32>
      } : vector<3x2xi1> -> vector<2x4x3xf32>
      return %r : vector<2x4x3xf32>
    }"""
    source = np.arange(6, dtype=np.float32).reshape(3, 2)
    check(text, [source, source % 3 == 0, np.full((2, 4, 3), -1, np.float32)])


def test_floats_are_not_summed_as_integers():
    op, types, _ = contraction("k,k->", lambda axes, e: vector(axes, e, ""), "f32")
    text = f"""func.func @main(%a: {types[0]}, %b: {types[1]}, %c: i32) -> i32 {{
      %r = vector.{op.replace("into f32", "into i32")}
      return %r : i32
    }}"""
    with pytest.raises(CompileError, match="cannot sum products of 'f16' in 'i32'"):
        stage.lower_vectors(parse_module(text), named("neon"), False)
