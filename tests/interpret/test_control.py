"""Loops, branches, calls, and the ways into the interpreter."""

import numpy as np
import pytest
from support.differential import reference

from insitu import interpret
from insitu.errors import CompileError, ExecutionError, InputError
from insitu.interpret import machine
from insitu.syntax import parse_module

CONSTANTS = "\n".join(f"%c{n} = arith.constant {n} : index" for n in range(5))


def function_of_n(body):
    return f"func.func @main(%n: index) -> index {{\n{CONSTANTS}\n{body}\nreturn %r : index }}"


CASES = {
    "for swaps what it carries": (
        """%r, %s = scf.for %i = %c0 to %n step %c1 iter_args(%a = %c0, %b = %c1) -> (index, index) {
             %sum = arith.addi %a, %b : index
             scf.yield %b, %sum : index, index }""",
        {0: 0, 1: 1, 10: 55, -4: 0},
    ),
    "unsigned for": (
        """%one = arith.constant 100 : i8
           %end = arith.index_cast %n : index to i8
           %r = scf.for unsigned %i = %one to %end step %one iter_args(%a = %c0) -> index : i8 {
             %x = arith.index_castui %i : i8 to index
             %sum = arith.addi %a, %x : index
             scf.yield %sum : index }""",
        {250: 300, 101: 100},
    ),
    "while": (
        """%r = scf.while (%a = %c1) : (index) -> index {
             %more = arith.cmpi slt, %a, %n : index
             scf.condition(%more) %a : index
           } do { ^bb0(%b: index):
             %next = arith.muli %b, %c2 : index
             scf.yield %next : index }""",
        {0: 1, 100: 128},
    ),
    "index_switch": (
        """%r = scf.index_switch %n -> index
           case 7 { scf.yield %c1 : index } case -2 { scf.yield %c2 : index } default { scf.yield %c3 : index }""",
        {7: 1, -2: 2, 0: 3},
    ),
    "parallel": (
        """%r = scf.parallel (%i, %j) = (%c0, %c1) to (%n, %c4) step (%c1, %c2) init (%c4) -> index {
             %x = arith.muli %i, %j : index
             scf.reduce(%x : index) { ^bb0(%a: index, %b: index):
               %sum = arith.addi %a, %b : index
               scf.reduce.return %sum : index } }""",
        {0: 4, 4: 28},
    ),
    "blocks": (
        """%r = scf.execute_region -> index {
             cf.br ^gcd(%n, %c4 : index, index)
           ^gcd(%a: index, %b: index):
             %flag = arith.index_cast %b : index to i8
             cf.switch %flag : i8, [default: ^step, 0: ^done(%a : index)]
           ^step:
             %rest = arith.remui %a, %b : index
             cf.br ^gcd(%b, %rest : index, index)
           ^done(%d: index):
             scf.yield %d : index }""",
        {6: 2, 7: 1, 8: 4},
    ),
    "affine.for": (
        """%r = affine.for %i = max affine_map<()[s] -> (0, s - 5)>()[%n] to %n step 2 iter_args(%a = %c0) -> index {
             %sum = affine.apply affine_map<(i) -> (i floordiv 2 + (-i) mod 3)>(%i)
             %next = arith.addi %a, %sum : index
             affine.yield %next : index }""",
        {3: 2, 10: 12},
    ),
    "affine.if": (
        """%r = affine.if affine_set<()[s] : (s - 2 >= 0, s mod 2 == 0)>()[%n] -> index {
             affine.yield %c1 : index } else { affine.yield %c0 : index }""",
        {0: 0, 3: 0, 4: 1},
    ),
    "affine.parallel": (
        """%p = affine.parallel (%i, %j) = (1, 0) to (min(symbol(%n), 4), 2) reduce ("muli") -> i32 {
             %x = arith.index_cast %i : index to i32
             affine.yield %x : i32 }
           %r = arith.index_cast %p : i32 to index""",
        {0: 1, 9: 36},
    ),
    "linearization": (
        """%d:3 = affine.delinearize_index %n into (3, %c4) : index, index, index
           %r = affine.linearize_index [%d#0, %d#1, %d#2] by (10, 10, 10) : index""",
        {23: 123, -1: -77},
    ),
    "shapes": (
        """%a = shape.from_extents %n, %c1 : index, index
           %b = shape.const_shape [2, 1, 5] : !shape.shape
           %both = shape.broadcast %a, %b : !shape.shape, !shape.shape -> !shape.shape
           %w = shape.cstr_broadcastable %a, %b : !shape.shape, !shape.shape
           %r = shape.assuming %w -> (index) {
             %count = shape.num_elements %both : !shape.shape -> !shape.size
             %index = shape.size_to_index %count : !shape.size
             shape.assuming_yield %index : index }""",
        {3: 30},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_control_flow(name):
    body, table = CASES[name]
    assert {n: int(reference(function_of_n(body), [n])[0]) for n in table} == table


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('%no = arith.constant false\ncf.assert %no, "too big"', "8:1: error: 'cf.assert' op failed: too big"),
        ("scf.for %i = %c0 to %c2 step %n {}", "step 0, which is not positive"),
        ("%x = affine.apply affine_map<()[a, b] -> (a floordiv b)>()[%c1, %n]", "divides by zero"),
        (
            """%a = shape.const_shape [2] : !shape.shape
               %b = shape.const_shape [3] : !shape.shape
               %c = shape.broadcast %a, %b : !shape.shape, !shape.shape -> !shape.shape
               %t = shape.to_extent_tensor %c : !shape.shape -> tensor<?xindex>""",
            "'shape.to_extent_tensor' op finds shapes that cannot be broadcast",
        ),
    ],
)  # fmt: skip
def test_faults(body, message):
    with pytest.raises(ExecutionError, match=message):
        reference(function_of_n(f"{body}\n%r = arith.addi %n, %n : index"), [0])


COUNTDOWN = """
func.func @main(%n: index) -> index {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %stop = arith.cmpi eq, %n, %c0 : index
  %r = scf.if %stop -> index { scf.yield %c0 : index } else {
    %m = arith.subi %n, %c1 : index
    %self = func.constant @main : (index) -> index
    %rest = func.call_indirect %self(%m) : (index) -> index
    %sum = arith.addi %rest, %n : index
    scf.yield %sum : index
  }
  return %r : index
}"""


def test_deep_recursion_needs_no_python_stack():
    assert reference(COUNTDOWN, [10_000]) == [50_005_000]


def test_endless_recursion_is_an_error(monkeypatch):
    monkeypatch.setattr(machine, "MAX_CALL_DEPTH", 50)
    with pytest.raises(ExecutionError, match="nests calls more than 50 deep"):
        reference(COUNTDOWN, [-1])


@pytest.mark.parametrize(
    ("entry", "args", "message"),
    [
        ("other", [], "no function @other"),
        ("main", [], "takes 1 arguments, but 0"),
        ("main", [np.int32(1)], "argument 0 has dtype int32"),
        ("main", [np.zeros(2, np.int64)], r"argument 0 .* shape \(2,\)"),
    ],
)
def test_wrong_arguments(entry, args, message):
    with pytest.raises(InputError, match=message):
        interpret.run(parse_module(COUNTDOWN), entry, args)


def test_a_function_without_a_body_is_refused():
    text = "func.func private @f()\nfunc.func @main() { call @f() : () -> ()\n return }"
    with pytest.raises(
        CompileError, match=r"2:21: error: 'func.call' op calls @f, which has no body"
    ):
        reference(text)


def test_users_can_add_rules():
    def run(name):
        text = function_of_n(f'%r = "{name}"(%n) : (index) -> index')
        return interpret.run(parse_module(text, allow_unregistered=True), "main", [4])

    interpret.rule("mine.triple")(lambda op, frame: [frame[op.operands[0]] * 3])
    assert run("mine.triple") == [12]
    with pytest.raises(CompileError, match=r"'mine.other' op cannot be interpreted"):
        run("mine.other")
