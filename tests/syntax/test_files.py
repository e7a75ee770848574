"""Whole files: names, locations, aliases, resources and errors."""

import contextlib
import random
import re
import subprocess

import pytest
from support.single_ops import function, refused
from support.tools import require

from insitu.errors import CompileError, Source
from insitu.syntax import parse_module, parser, print_module

LOCATED = """#here = loc("model.py":1:2)
!long = tuple<i1, i1, i1, i1, i1, i1, i1, i1, i1, i1, i1, i1, i1, i1, i1, i1, i1>
module attributes {my.a = distinct[5]<affine_map<(d0) -> (d0 + 1)>>, my.b = distinct[2]<>, my.c = !long} {
  func.func @f(%x: f32 loc("x"(#here)), %n: index) {
    %w = arith.constant dense_resource<weights> : tensor<1xi32> loc(#later)
    affine.for %i = 0 to %n {
      %y = arith.negf %x : f32 loc(callsite("inner"(#here) at "outer"))
    }
    %a:2, %b = "my.op"(%x) <{kind = 1}> ({
    ^entry(%z: i1 loc(fused[#here, "z"])):
      "my.end"(%z) : (i1) -> ()
    }, {}, {^empty:}) : (f32) -> (i1, i1, i1)
    "my.use"(%a#1, %b) : (i1, i1) -> ()
    return loc(unknown)
  }
}
#later = loc("late")
{-# dialect_resources: { builtin: { weights: "0x0400000007000000" } } #-}
"""


@pytest.mark.parametrize("generic", [False, True])
@pytest.mark.parametrize("debug_info", [False, True])
def test_text_is_that_of_mlir(generic, debug_info):
    flags = ["--mlir-print-op-generic"] * generic + ["--mlir-print-debuginfo"] * debug_info
    command = [require("mlir-opt-22"), "--allow-unregistered-dialect", *flags]
    expected = subprocess.run(
        command, input=LOCATED, capture_output=True, text=True, check=True
    ).stdout
    module = parse_module(Source(LOCATED, "<stdin>"), allow_unregistered=True)
    assert print_module(module, generic, debug_info).strip() == expected.strip()


def test_locations_and_resources_survive():
    printed = print_module(parse_module(LOCATED, allow_unregistered=True), debug_info=True)
    constant = parse_module(printed, allow_unregistered=True).body.first.body.first
    assert str(constant.loc.attribute) == 'loc("late")'
    assert constant.props["value"].resource.data == b"\7\0\0\0"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (function([], "arith.addff %f, %f : f32"), "did you mean 'arith.addf'?"),
        (function([], "arit.addf %f, %f : f32"), "did you mean 'arith.addf'?"),
        (function([], "retrun"), "did you mean 'func.return'?"),
        ('"my.op"() : () -> ()', "the dialect 'my' is not supported"),
        (function([], "arith.negf %g : f32"), "undeclared SSA value '%g'"),
        (function([], "arith.negf %i : f32"), "expects type 'f32', but it has 'index'"),
        (function([], "arith.negf %f#1 : f32"), "no result number 1"),
        (function([], "%f = index.sizeof"), "redefinition of SSA value"),
        (function([], "%a#0 = index.sizeof"), "result number not allowed"),
        (function([], "%a, %b = index.sizeof"), "provided 2 to bind"),
        (function([], "arith.negf %g : f32\n%g = arith.negf %f : f32"), "does not dominate"),
        ("module {} loc(#nowhere)", "defines no location '#nowhere'"),
        ("module {} loc(#a)\n#a = true", "defines no location '#a'"),
        ("#a = 1\n#a = 1", "redefinition of alias"),
        ('{-# dialect_resources: { builtin: { a: "0x03000000" } } #-}', "power of two"),
        ("{-# other: {} #-}", "expected 'dialect_resources'"),
        ("module {" * 5000, "deeper than the limit"),
    ],
    ids=lambda text: text[-30:],
)
def test_refused(text, message):
    refused(text, message)


def test_what_is_missing_is_reported_where_it_belongs():
    with pytest.raises(CompileError) as caught:
        parse_module(Source('"builtin.module"() ({}) // no type\n\n// yet\nmodule {}', "a.mlir"))
    assert str(caught.value).startswith("a.mlir:1:24: error: expected ':'")


def test_the_deepest_nesting_that_is_read_can_be_printed():
    module = parse_module(function(["i1"], "scf.if %a {\n" * 98 + "}\n" * 98))
    assert print_module(module).count("scf.if") == print_module(module, True).count("scf.if") == 98


def test_depth_through_aliases_is_an_error():
    aliases = "".join(f"#a{n + 1} = [#a{n}]\n" for n in range(5000))
    with pytest.raises(CompileError, match="nested too deeply"):
        print_module(parse_module(f"#a0 = []\n{aliases}module attributes {{my.a = #a5000}} {{}}"))


def test_damaged_text_gives_only_compile_errors():
    rng, tokens = random.Random(0), re.findall(r'"[^"]*"|[%#!^@]?[\w.]+|\S|\s+', LOCATED)
    for _ in range(600):
        damaged = list(tokens)
        damaged[rng.randrange(len(tokens))] = rng.choice([*tokens, "", "-1", '"', "\0", "é"])
        with contextlib.suppress(CompileError):
            print_module(parse_module("".join(damaged), allow_unregistered=True), debug_info=True)


def repetitive_program(rng):
    """Like lines that differ in names, in which names recur, and in what follows them."""
    indices, lines = ["%i", "%p#0", "%p#1"], ["%p:2 = arith.mulsi_extended %i, %i : index"]
    for n in range(300):
        x, y = rng.choice(indices[:3]), rng.choice(indices[:3] if n % 3 else indices)
        line = rng.choice(
            [
                f"%v{n} = arith.subi {x}, {y} : index",
                f'%v{n} = arith.constant {{note = "{x}"}} 1 : index',
                f"%v{n} = affine.load %a[{x} - {y}] : memref<?xindex>",
                f"%v{n} = arith.addi {y}, {x}\n  : index",
                f"%v{n} = index.add {y}, {x}" + rng.choice(["", "\n{note}", '\nloc("here")']),
                f"linalg.fill ins({y} : index) outs(%a : memref<?xindex>)",
            ]
        )
        lines.append(line)
        indices += [f"%v{n}"] * line.startswith("%")
    return function(["memref<?xindex>"], "\n".join(lines))


@pytest.mark.parametrize("seed", range(3))
def test_repeated_lines_are_read_like_first_ones(seed, monkeypatch):
    text = repetitive_program(random.Random(seed))
    with_patterns = print_module(parse_module(text), generic=True, debug_info=True)
    monkeypatch.setattr(parser, "line_at", lambda *_: None)
    assert print_module(parse_module(text), generic=True, debug_info=True) == with_patterns


def test_a_repeated_line_is_still_checked():
    lines = [f"%{n} = arith.negf {operand} : f32" for n, operand in enumerate(["%f"] * 4 + ["%i"])]
    refused(function([], "\n".join([*lines, "%9 = index.sizeof"])), "but it has 'index'")


def test_a_carriage_return_ends_a_comment():
    assert parse_module("// A comment.\rfunc.func private @f()").body.first.name == "func.func"
