import itertools
import random

import numpy as np
import pytest
from support.differential import assert_preserved
from support.rewrites import Case, check, mlir_accepts, op_names

from insitu import interpret
from insitu.simplify import canonicalize
from insitu.syntax import parse_module, print_module


def binary(name, type, constant, left, flipped=False):
    operands = "%k, %x" if flipped else "%x, %k"
    body = f"%k = arith.constant {constant} : {type}\n%r = {name} {operands} : {type}\nreturn %r : {type}"
    return Case(f"%x: {type}", body, left)


def applied(map, operands, left, name="apply"):
    return Case(
        "%i: index, %j: index",
        f"%a = affine.apply affine_map<(d0) -> (d0 * 2 + 1)>(%i)\n%r = affine.{name} affine_map<{map}>{operands}\nreturn %r : index",
        left,
    )


CASES = {
    "add zero": binary("arith.addi", "i32", 0, "", flipped=True),
    "zero minus": binary("arith.subi", "i32", 0, "subi", flipped=True),
    "times one": binary("arith.muli", "vector<4xi32>", "dense<1>", ""),
    "least maximum": binary("arith.maxsi", "i8", -128, ""),
    "remainder": binary("arith.remsi", "i32", 1, ""),
    "negative zero": binary("arith.addf", "f32", "-0.0", ""),
    "positive zero stays": binary("arith.addf", "f32", "0.0", "addf"),
    "float times zero stays": binary("arith.mulf", "f32", "0.0", "mulf"),
    "maxnum of nan": binary("arith.maxnumf", "f32", "0x7FC00000", ""),
    "maximum of nan stays": binary("arith.maximumf", "f32", "0x7FC00000", "maximumf"),
    "constants": Case("", "%a = arith.muli %c3, %c4 : index\n%b = arith.index_cast %a : index to i8\n%f = arith.sitofp %b : i8 to f32\n%r = math.sqrt %f : f32\nreturn %r : f32", ""),
    "index dialect": Case("%i: index", "%z = index.constant 0\n%a = index.add %z, %i\n%t = index.cmp sle(%a, %i)\nreturn %t : i1", ""),
    "offsets": Case("%i: index", "%a = arith.subi %c4, %i : index\n%b = arith.addi %a, %c1 : index\n%r = arith.subi %c2, %b : index\nreturn %r : index", "addi"),
    "widen and narrow": Case("%x: i8", "%a = arith.extsi %x : i8 to i64\n%r = arith.trunci %a : i64 to i32\nreturn %r : i32", "extsi"),
    "mixed extensions stay": Case("%x: i8", "%a = arith.extsi %x : i8 to i16\n%r = arith.extui %a : i16 to i32\nreturn %r : i32", "extsi extui"),
    "lossless index cast": Case("%x: i8", "%a = arith.index_cast %x : i8 to index\n%r = arith.index_cast %a : index to i8\nreturn %r : i8", ""),
    "lossy index cast stays": Case("%i: index", "%a = arith.index_cast %i : index to i1\n%r = arith.index_cast %a : i1 to index\nreturn %r : index", "index_cast index_cast"),
    "bitcasts": Case("%x: f32", "%a = arith.bitcast %x : f32 to i32\n%r = arith.bitcast %a : i32 to f32\nreturn %r : f32", ""),
    "negations": Case("%x: f32, %y: f32", "%a = arith.negf %x : f32\n%b = arith.negf %y : f32\n%r = arith.mulf %a, %b : f32\nreturn %r : f32", "mulf"),
    "composition": applied("(d0)[s0] -> (d0 * s0 - 3)", "(%a)[%c3]", "apply"),
    "cancellation": applied("(d0, d1) -> (d0 - d1 * 2)", "(%a, %i)", ""),
    "decided minimum": applied("(d0, d1) -> (d0, d1 * 2 + 4)", "(%a, %i)", "apply", "min"),
    "open maximum": applied("(d0, d1) -> (d0, d1, 2, 3)", "(%a, %j)", "max", "max"),
    "nested minima": Case("%i: index, %j: index", "%a = affine.min affine_map<(d0) -> (d0, 2)>(%i)\n%r = affine.min affine_map<(d0, d1) -> (d0, d1)>(%a, %j)\nreturn %r : index", "min"),
    "digits": Case("%i: index", "%d:2 = affine.delinearize_index %i into (%c2, %c2) : index, index\n%r = affine.linearize_index [%d#0, %d#1] by (2, 2) : index\nreturn %r : index", ""),
    "digits that may carry stay": Case("%i: index, %j: index", "%l = affine.linearize_index [%i, %j] by (2) : index\n%d:2 = affine.delinearize_index %l into (2) : index, index\nreturn %d#0, %d#1 : index, index", "linearize_index delinearize_index"),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_fold(name):
    check(CASES[name], canonicalize)


def test_mlir_accepts_the_results():
    mlir_accepts(CASES.values(), canonicalize)


def test_undefined_operations_are_left_to_run_time():
    module = parse_module(Case("", "%r = arith.divsi %c1, %c0 : index\nreturn %r : index").text)
    canonicalize(module)
    assert op_names(module) == "divsi"


def test_constants_are_merged_and_leave_loops():
    body = """
    %r = scf.for %i = %c0 to %n step %c1 iter_args(%s = %c2) -> index {
      %two = arith.constant 2 : index
      %nine = arith.constant 9 : index
      %a = arith.muli %s, %two : index
      %b = arith.addi %a, %nine : index
      scf.yield %b : index
    }
    return %r : index"""
    printed = print_module(check(Case("%n: index", body), canonicalize))
    assert printed.count("constant 2 ") == 1
    assert printed.rindex("arith.constant") < printed.index("scf.for")


_INTEGER_OPS = "addi subi muli andi ori xori maxsi minsi maxui minui".split()  # noqa: SIM905
_PREDICATES = "eq ne slt sle sgt sge ult ule ugt uge".split()  # noqa: SIM905


def _expressions(rng, type, numbers):
    """Lanewise arithmetic on few values, so that identities apply all the time."""
    truth = type.replace("i8", "i1")
    lines = [f"%k{i} = arith.constant dense<{n}> : {type}" for i, n in enumerate(numbers)]
    lines.append(f"%true = arith.constant dense<true> : {truth}")
    constants, values = [f"%k{i}" for i in range(len(numbers))], ["%x", "%y"]

    def pick():
        return rng.choice(constants if rng.random() < 0.35 else values[-3:])

    for n in range(25):
        if rng.random() < 0.3:
            pair = [pick(), pick()]
            lines.append(
                f"%p{n} = arith.cmpi {rng.choice(_PREDICATES)}, {', '.join(pair)} : {type}"
            )
            lines.append(f"%q{n} = arith.xori %p{n}, %true : {truth}")
            chosen = ", ".join(rng.choice([pair, pair[::-1], [pick(), pick()]]))
            lines.append(f"%v{n} = arith.select %{rng.choice('pq')}{n}, {chosen} : {truth}, {type}")
        else:
            name = rng.choice(_INTEGER_OPS[: rng.choice([2, 10])])
            lines.append(f"%v{n} = arith.{name} {pick()}, {pick()} : {type}")
        values.append(f"%v{n}")
    lines.append(f"return {', '.join(values)} : {', '.join([type] * len(values))}")
    return Case(f"%x: {type}, %y: {type}", "\n".join(lines)).text


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize(("element", "numbers"), [("i8", [0, 1, -1, 3, 127, -128]), ("i1", [0, 1])])
def test_random_integer_expressions(seed, element, numbers):
    pairs = np.array(list(itertools.product(numbers, repeat=2))).T
    text = _expressions(random.Random(seed), f"vector<{pairs.shape[1]}x{element}>", numbers)
    dtype = interpret.dtype_of(parse_module(text).body.first.body.args[0].type)
    assert_preserved(text, list(pairs.astype(dtype)), canonicalize)
