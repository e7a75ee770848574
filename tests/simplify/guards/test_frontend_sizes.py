"""Ops that become plain loops refuse dynamic sizes that disagree."""

import re

import numpy as np
import pytest

import insitu

SPELLINGS = {
    "V": "tensor<?xf32>",
    "M": "tensor<?x?xf32>",
    "I": "tensor<?x1xi32>",
    "S": "tensor<f32>",
}
PAIR = "^b(%x: $S, %y: $S):"
LESS = """%less = stablehlo.compare LT, %x, %y : ($S, $S) -> tensor<i1>
  stablehlo.return %less : tensor<i1>"""
SECOND = f"({{ {PAIR} stablehlo.return %y : $S }})"
SUM = "{ ^b(%x: f32, %y: f32): %s = arith.addf %x, %y : f32  tm_tensor.yield %s : f32 }"


# The kinds of the arguments, the body, the result, sizes that fit, and sizes that do not.
CASES = {
    "sort": (
        "VV",
        f"""%k, %r = "stablehlo.sort"(%a0, %a1) <{{dimension = 0 : i64}}>
          ({{ ^b(%x: $S, %y: $S, %p: $S, %q: $S): {LESS} }}) : ($V, $V) -> ($V, $V)""",
        "$V",
        [9, 9],
        [[9, 2], [2, 9]],
    ),
    "top_k": (
        "V",
        "%r, %i = chlo.top_k(%a0, k = 3) : $V -> (tensor<3xf32>, tensor<3xi32>)",
        "tensor<3xf32>",
        [3],
        [[2]],
    ),
    "gather": (
        "MI",
        """%r = "stablehlo.gather"(%a0, %a1) <{slice_sizes = array<i64: 1, 3>,
          dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0],
          start_index_map = [0], index_vector_dim = 1>}> : ($M, $I) -> tensor<?x3xf32>""",
        "tensor<?x3xf32>",
        [(1, 3), (2, 1)],
        [[(0, 3), (2, 1)], [(4, 2), (2, 1)]],
    ),
    "scatter": (
        "MIM",
        f"""%r = "stablehlo.scatter"(%a0, %a1, %a2) <{{scatter_dimension_numbers =
          #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0],
          scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}}>
          {SECOND} : ($M, $I, $M) -> $M""",
        "$M",
        [(4, 3), (2, 1), (2, 3)],
        [[(4, 3), (2, 1), (90, 3)], [(4, 3), (2, 1), (2, 90)]],
    ),
    "select_and_scatter": (
        "VV",
        f"""%zero = stablehlo.constant dense<0.0> : $S
          %r = "stablehlo.select_and_scatter"(%a0, %a1, %zero)
          <{{window_dimensions = array<i64: 2>, window_strides = array<i64: 2>}}>
          ({{ {PAIR} {LESS} }}, {SECOND[1:-1]}) : ($V, $V, $S) -> $V""",
        "$V",
        [7, 3],
        [[7, 4], [7, 2]],
    ),
    "an update in a loop": (
        "VV",
        """%0 = arith.constant 0 : i32  %1 = arith.constant 1 : i32  %9 = arith.constant 99 : i32
          %r = scf.for %i = %0 to %9 step %1 iter_args(%t = %a0) -> $V : i32 {
            %at = tensor.from_elements %i : tensor<i32>
            %u = stablehlo.dynamic_update_slice %t, %a1, %at : ($V, $V, tensor<i32>) -> $V
            scf.yield %u : $V
          }""",
        "$V",
        [4, 4],
        [[4, 5]],
    ),
    "torch's scatter": (
        "VIV",
        f"""%r = tm_tensor.scatter {{dimension_map = array<i64: 0>}} unique_indices(false)
          ins(%a0, %a1 : $V, $I) outs(%a2 : $V) {SUM} -> $V""",
        "$V",
        [2, (2, 1), 4],
        [[9, (2, 1), 4]],
    ),
}


def arrays(kinds, shapes):
    return [np.zeros(shape, "i" if kind == "I" else "f") for kind, shape in zip(kinds, shapes)]


@pytest.mark.parametrize("name", CASES)
def test_sizes_that_disagree(name):
    kinds, body, result, right, wrongs = CASES[name]
    arguments = ", ".join(f"%a{position}: ${kind}" for position, kind in enumerate(kinds))
    text = f"func.func @main({arguments}) -> {result} {{ {body}\n return %r : {result} }}"
    program = insitu.compile(re.sub(r"\$(\w)", lambda found: SPELLINGS[found[1]], text))
    program(*arrays(kinds, right))
    for wrong in wrongs:
        with pytest.raises(insitu.ExecutionError, match=r"disagree|too small"):
            program(*arrays(kinds, wrong))
