"""Vectorizing all of a function, and folding slices and pads into transfers."""

import pytest
from support.rewrites import Case, inputs_for, op_names
from support.vector_schedules import OP, assert_same_values, match, patterns, scheduled

PADS = patterns("linalg.pad_vectorization")
SLICES = patterns("tensor.fold_tensor_subset_ops_into_vector_transfers")
INSIDE = "{in_bounds = [true, true]}"
MATMUL = Case(
    "%a: tensor<3x4xf16>, %b: tensor<4x5xf16>, %c: tensor<3x5xf32>",
    """%r = linalg.matmul ins(%a, %b : tensor<3x4xf16>, tensor<4x5xf16>)
        outs(%c : tensor<3x5xf32>) -> tensor<3x5xf32>
    return %r : tensor<3x5xf32>""",
)


def children(flags=""):
    name = "transform.structured.vectorize_children_and_apply_patterns"
    return f"%v = {name} %f {{{flags}}} : ({OP}) -> {OP}"


def padded(source, amounts, result, use):
    body = f"""%padded = tensor.pad %s {amounts} {{
      ^bb0(%x: index, %y: index):
        tensor.yield %p : f32
    }} : tensor<{source}xf32> to tensor<{result}xf32>
    {use}"""
    return Case(f"%s: tensor<{source}xf32>, %p: f32, %i: index, %v: vector<4x5xf32>", body)


RETURNED = "return %padded : tensor<{}xf32>".format

CASES = {
    "product": (MATMUL, children(), "contract", "matmul"),
    "narrow product": (MATMUL, children("fold_type_extensions_into_contract"), "contract", "extf"),
    "no contraction": (
        MATMUL,
        children("disable_multi_reduction_to_contract_patterns"),
        "multi_reduction",
        "contract",
    ),
    "named contraction": (
        MATMUL,
        f"%op = {match('linalg.matmul')}\n"
        f"transform.structured.vectorize %op vector_sizes [4, [4], 4] {{create_named_contraction}}"
        f" : {OP}",
        "contract",
        "execute_region",
    ),
    "pad stays": (
        padded("2x3", "low[1, 0] high[1, 2]", "4x5", RETURNED("4x5")),
        children(),
        "pad",
        "transfer_write",
    ),
    "static pad": (
        padded("2x3", "low[1, 0] high[1, 2]", "4x5", RETURNED("4x5")),
        children("vectorize_padding"),
        "transfer_write",
        "pad",
    ),
    "dynamic pad": (
        padded("2x3", "low[%i, 0] high[1, 2]", "?x5", RETURNED("?x5")),
        children("vectorize_padding"),
        "transfer_write",
        "pad",
    ),
    "copy": (
        Case(
            "%s: tensor<2x3xf32>, %d: tensor<?x7xf32>, %i: index",
            """%r = tensor.insert_slice %s into %d[1, %i] [2, 3] [1, 1]
                : tensor<2x3xf32> into tensor<?x7xf32>
            return %r : tensor<?x7xf32>""",
        ),
        children(),
        "transfer_write",
        "insert_slice",
    ),
    "read of a pad": (
        padded(
            "?x3",
            "low[0, 0] high[2, 3]",
            "?x6",
            f"""%q = arith.addf %p, %p : f32
            %r = vector.transfer_read %padded[%c1, %c1], %q {INSIDE}
                : tensor<?x6xf32>, vector<4x5xf32>
            return %r : vector<4x5xf32>""",
        ),
        PADS,
        "transfer_read",
        "pad",
    ),
    "write to a pad": (
        padded(
            "2x3",
            "low[0, 0] high[2, 3]",
            "4x6",
            f"""%w = vector.transfer_write %v, %padded[%c0, %c1] {INSIDE}
                : vector<4x5xf32>, tensor<4x6xf32>
            %r = tensor.extract_slice %w[0, 0] [2, 3] [1, 1] : tensor<4x6xf32> to tensor<2x3xf32>
            return %r : tensor<2x3xf32>""",
        ),
        PADS,
        "transfer_write",
        "pad",
    ),
    "masked read of a slice": (
        Case(
            "%s: tensor<4x9x9xf32>, %p: f32, %i: index, %m: vector<2x3xi1>",
            f"""%t = tensor.extract_slice %s[%i, 2, %i] [1, 4, 4] [1, 1, 1]
                : tensor<4x9x9xf32> to tensor<4x4xf32>
            %r = vector.mask %m {{ vector.transfer_read %t[%c1, %c1], %p {INSIDE}
                : tensor<4x4xf32>, vector<2x3xf32> }} : vector<2x3xi1> -> vector<2x3xf32>
            return %r : vector<2x3xf32>""",
        ),
        SLICES,
        "transfer_read",
        "extract_slice",
    ),
    "write to part of a slice": (
        Case(
            "%d: tensor<9x9xf32>, %t: tensor<4x4xf32>, %v: vector<2x3xf32>",
            f"""%w = vector.transfer_write %v, %t[%c1, %c1] {INSIDE}
                : vector<2x3xf32>, tensor<4x4xf32>
            %r = tensor.insert_slice %w into %d[1, 2] [4, 4] [1, 1]
                : tensor<4x4xf32> into tensor<9x9xf32>
            return %r : tensor<9x9xf32>""",
        ),
        SLICES,
        "insert_slice",
        "addi",
    ),
    "carried broadcast": (
        Case(
            "%v: vector<2x3xf32>, %n: index",
            """%r = scf.for %i = %c1 to %n step %c1 iter_args(%x = %v) -> vector<2x3xf32> {
              %row = vector.extract %x[1] : vector<3xf32> from vector<2x3xf32>
              %sum = arith.addf %row, %row : vector<3xf32>
              %y = vector.broadcast %sum : vector<3xf32> to vector<2x3xf32>
              scf.yield %y : vector<2x3xf32>
            }
            return %r : vector<2x3xf32>""",
        ),
        f"%h = transform.structured.hoist_redundant_vector_broadcasts %f : ({OP}) -> {OP}",
        "extract for addf broadcast",
        "transpose",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_what_is_left(name):
    case, step, wanted, unwanted = CASES[name]
    module = scheduled(case.text, step)
    names = op_names(module)
    assert wanted in names and unwanted not in names.split(), names
    for seed in range(4):
        assert_same_values(case.text, module, inputs_for(module, seed), 2)


@pytest.mark.parametrize(("side", "is_found"), [("a", True), ("b", False)])
def test_an_older_name_finds_the_op_that_it_is_read_as(side, is_found):
    text = MATMUL.text.replace("matmul", "matmul_transpose_a").replace("3x4xf16", "4x3xf16")
    find = f"%op = {match(f'linalg.matmul_transpose_{side}')}"
    module = scheduled(text, find, f"transform.structured.vectorize %op : {OP}")
    assert ("matmul" not in op_names(module)) == is_found
    assert_same_values(text, module, inputs_for(module, 0), 1)
