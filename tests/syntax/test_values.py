"""Types and attributes."""

import re

import pytest
from support.single_ops import mlir_opt

from insitu.errors import CompileError
from insitu.syntax import parse_attribute, parse_module, print_module

CANONICAL = [
    *(
        "i0",
        "si7",
        "ui64",
        "index",
        "none",
        "f8E4M3FN",
        "complex<f16>",
        "tuple<>",
        "() -> (() -> i1)",
    ),
    *("tensor<0xf32>", "tensor<*xi1>", 'tensor<?x2xvector<[4]x1xf32>, "tag">', "vector<f32>"),
    *("memref<4xf32, strided<[?], offset: -2>, 3>", "memref<*xf32, 1 : i32>", "!my.type<a, [b]>"),
    *("-128 : i8", "true", "0x7FC0 : bf16", "-0.000000e+00 : f32", "0.333333343 : f32"),
    *('"a\\0A\\22\\\\\\C3\\A9"', '@a::@"b c"', "[1, 2.000000e+00, 3 : i8]", "{a, b = {}}", "unit"),
    *("array<i1: true>", "array<f32>", "array<i64: -1, 2>", "#my.attr<x>", '#my<"x">'),
    "affine_map<(d0, d1)[s0] -> (-d0 + s0, (d0 - d1) floordiv 2, d1 mod s0)>",
    "affine_set<(d0) : (d0 - 1 >= 0, d0 == 0)>",
    "dense<[[1, 2], [3, 4]]> : tensor<2x2xi8>",
    "dense<> : tensor<2x0xi8>",
    "dense<[(1,2), (3,4)]> : tensor<2xcomplex<i8>>",
    'dense<["a", "b"]> : tensor<2x!my.string>',
    "sparse<[[0, 1], [1, 0]], [5, 6]> : tensor<2x2xi8>",
    "sparse<> : vector<2xf32>",
    "distinct[0]<>",
    'loc(callsite("f"("a.py":1:2) at fused<"tag">["b.py":1:2 to 3:4, "c.py":1:2 to :5]))',
]
RESPELLED = [
    ("255 : i8", "-1 : i8"),
    ("1 : i1", "true"),
    ("0x10", "16 : i64"),
    ("1.1 : f80", "1.10000000000000008882 : f80"),
    ("tensor<4 x ? x f32>", "tensor<4x?xf32>"),
    ("memref<2xf32, affine_map<(i) -> (i)>, 0>", "memref<2xf32>"),
    ("#my<attr<x>>", "#my.attr<x>"),
    ("affine_map<(i) -> (2 + i * 3 - i, i - i floordiv 4 * 4)>", None),
    ("affine_set<(i) : (i <= 4)>", "affine_set<(d0) : (-d0 + 4 >= 0)>"),
    ("dense<[7, 7]> : vector<2xi8>", "dense<7> : vector<2xi8>"),
    ('dense<"0x01000200"> : tensor<2xi16>', "dense<[1, 2]> : tensor<2xi16>"),
    ("dense<(5, 6)> : tensor<2xi8>", "dense<[5, 6]> : tensor<2xi8>"),
    (
        f"dense<{list(range(101))}> : tensor<101xi8>",
        f'dense<"0x{bytes(range(101)).hex().upper()}"> : tensor<101xi8>',
    ),
    ('loc(fused["a"(unknown), unknown, fused["a", "b":1]])', 'loc(fused["a", "b":1:0])'),
]
REFUSED = [
    ("256 : i8", "out of range"),
    ("-1 : ui8", "out of range"),
    ("1 : f32", "needs a decimal point"),
    ("1.0 : i8", "not valid for type"),
    ('"\\q"', "unknown escape"),
    ("{a, a}", "duplicate"),
    ("#nothing", "undefined alias"),
    ("vector<0xf32>", "positive constant sizes"),
    ("tensor<[2]xf32>", "no scalable dimensions"),
    ("memref<2xtensor<f32>>", "invalid memref element"),
    ("memref<2xf32, strided<[]>>", "layout mismatch"),
    ("affine_map<(i, j) -> (i * j)>", "non-affine"),
    (f"affine_map<(i) -> (i{' floordiv 3' * 300})>", "deeper than the limit"),
    ("dense<[1]> : tensor<2xi8>", "inferred shape"),
    ("dense<[[1], 2]> : tensor<2x1xi8>", "ranks are not consistent"),
    ("dense<1> : tensor<?xi8>", "static shape"),
    ('dense<"0x010203"> : tensor<2xi8>', "do not fill"),
    ("sparse<[[2]], [1]> : tensor<2xi8>", "not contained"),
    ("sparse<[[0]], [1]> : tensor<2x2xi8>", "2 coordinates"),
    ("[distinct[0]<1>, distinct[0]<2>]", "already refers"),
    ("loc(callsite(unknown))", "expected 'at'"),
    ("[" * 5000, "deeper than the limit"),
]


@pytest.mark.parametrize("text", CANONICAL)
def test_canonical_text_is_kept(text):
    assert str(parse_attribute(text)) == text


@pytest.mark.parametrize(("text", "canonical"), [pair for pair in RESPELLED if pair[1]])
def test_other_spellings_mean_the_same(text, canonical):
    assert str(parse_attribute(text)) == canonical


def test_text_is_that_of_mlir():
    values = [*CANONICAL, *(text for text, _ in RESPELLED)]
    texts = [f"module attributes {{my.value = {value}}} {{}}" for value in values]
    ours = [print_module(parse_module(text)).strip() for text in texts]
    assert ours == mlir_opt(texts, "--allow-unregistered-dialect")


@pytest.mark.parametrize(("text", "message"), REFUSED, ids=lambda text: text[:30])
def test_refused(text, message):
    with pytest.raises(CompileError, match=re.escape(message)):
        parse_attribute(text)


def test_sparse_elements_read_as_dense_ones():
    sparse = parse_attribute("sparse<[[0, 2], [1, 0], [0, 2]], [5, 6, 7]> : tensor<2x3xi16>")
    assert sparse.values() == [0, 0, 5, 6, 0, 0]
    assert parse_attribute("sparse<[0, 2], 1.5> : tensor<3xf32>").values() == [1.5, 0, 1.5]


def test_distinct_attributes_are_equal_only_by_number():
    first, again, other = parse_attribute("[distinct[1]<7>, distinct[1]<7>, distinct[2]<7>]").values
    assert first is again
    assert first is not other
