"""The func and builtin dialects."""

import pytest
from support.single_ops import agrees_with_mlir, refused, round_trips

G = "func.func private @g(i8) -> i8\n"
LAYOUT = "{bufferization.buffer_layout = affine_map<(d0) -> (d0)>}"

VALID = [
    'func.func private @"a b"(i8 {my.note}) -> (i8 {my.rank = 1}) attributes {no_inline, other}',
    "func.func nested @f(() -> ()) -> (() -> i8)",
    f"func.func @f(%t: tensor<4xf32> {LAYOUT}) {{ return }}",
    f"func.func @f(%t: tensor<4xf32> {LAYOUT}) {{ return }}\nfunc.func private @g(tensor<4xf32> {LAYOUT})",
    G + "func.func @f(%x: i8) -> i8 { %y = call @g(%x) {no_inline} : (i8) -> i8\nreturn %y : i8 }",
    G
    + "func.func @f(%x: i8) { %g = constant @g : (i8) -> i8\ncall_indirect %g(%x) : (i8) -> i8\nreturn }",
    "module @outer attributes {my.note} { module {} }",
    "%a, %b = unrealized_conversion_cast to i8, f32\n%c = unrealized_conversion_cast %b : f32 to i1",
]
INVALID = [
    ("func.func @f()", "cannot have public visibility"),
    ("func.func @f(%x: i8, i8) { return }", "all of its arguments or none"),
    ("func.func @f() -> i8 { return }", "has 0 operands"),
    ("func.func private @f(i8 {note})", "only have dialect attributes"),
    ('func.func private @f() attributes {sym_name = "g"}', "is inferred"),
    ("func.func private @f(i8 {bufferization.writable = true})", "on external functions"),
    ('func.func private @f(i8 {bufferization.access = "all"})', "expected to be one of"),
    ("func.func @f() { func.func private @g()\nreturn }", "must be a symbol table"),
    ("func.func @f() { call @h() : () -> ()\nreturn }", "does not reference a valid function"),
    (G + "func.func @f(%x: i8) { call @g(%x) : (i8) -> i1\nreturn }", "result 0 has type 'i1'"),
    (G + G, "redefinition of symbol"),
    ("%x = index.sizeof\nfunc.func @f() -> index { return %x : index }", "undeclared SSA value"),
    ("module attributes {note} {}", "dialect-prefixed names"),
]


@pytest.mark.parametrize("text", VALID)
def test_round_trip(text):
    round_trips(text)


def test_text_is_that_of_mlir():
    agrees_with_mlir(VALID)


@pytest.mark.parametrize(("text", "message"), INVALID)
def test_refused(text, message):
    refused(text, message)
