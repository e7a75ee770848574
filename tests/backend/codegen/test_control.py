"""Control flow, calls, printing, and programs that are too large to optimize whole."""

import re

import numpy as np
import pytest
from support.native import check, compile_as_written

from insitu import CompileError, ExecutionError, interpret
from insitu.backend.codegen import pieces
from insitu.backend.objects import optimize
from insitu.syntax import parse_module

LOOPS = """func.func @main(%a: memref<4xi64>, %b: memref<4xi64>, %n: index, %v: vector<2x4xi1>) -> (index, vector<2x4xi1>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1 : i64
  %cell = memref.alloca() : memref<index>
  %table = memref.get_global @table : memref<2xi64>
  %true = arith.constant dense<true> : vector<2x4xi1>
  %flipped = arith.xori %v, %true : vector<2x4xi1>
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%x = %a, %y = %b) -> (memref<4xi64>, memref<4xi64>) {
    %old = memref.load %x[%c1] : memref<4xi64>
    %new = arith.addi %old, %one : i64
    memref.store %new, %y[%c1] : memref<4xi64>
    scf.yield %y, %x : memref<4xi64>, memref<4xi64>
  }
  %entry = memref.load %table[%c1] : memref<2xi64>
  memref.store %entry, %r#0[%c0] : memref<4xi64>
  %k = scf.index_switch %n -> index
    case 0 { scf.yield %c1 : index }
    case 3 { %t = func.call @twice(%n) : (index) -> index
             scf.yield %t : index }
    default { scf.yield %n : index }
  memref.store %k, %cell[] : memref<index>
  %q = arith.divui %n, %k : index
  cf.br ^end(%q : index)
^end(%p: index):
  %kept = memref.load %cell[] : memref<index>
  %sum = arith.addi %kept, %p : index
  return %sum, %flipped : index, vector<2x4xi1>
}
memref.global constant @table : memref<2xi64> = dense<[3, 4]>
func.func private @twice(%n: index) -> index {
  %t = arith.addi %n, %n : index
  return %t : index
}"""
LOOP_CASES = [[np.arange(4), -np.arange(4), n, np.eye(2, 4, dtype=bool)] for n in (0, 3, 4)]


def test_loops_swap_buffers():
    check(LOOPS, *LOOP_CASES)


@pytest.mark.parametrize("size", [1, 2, 40])
def test_long_blocks_become_pieces(monkeypatch, size):
    monkeypatch.setattr(pieces, "_LONGEST_WHOLE", 2)
    monkeypatch.setattr(pieces, "_PIECE", size)
    assert "@piece." in check(LOOPS, *LOOP_CASES).llvm_ir


def test_cold_code_is_compiled_apart(monkeypatch):
    monkeypatch.setattr(optimize, "_OPTIMIZED_ALLOWANCE", 20)
    monkeypatch.setattr(optimize, "_LINES_IN_A_MODULE", 1)
    check(LOOPS, *LOOP_CASES)


@pytest.mark.parametrize(("flag", "lower", "upper"), [("", 100, 127), ("unsigned", 100, -1)])
def test_a_narrow_counter_does_not_wrap(flag, lower, upper):
    text = f"""func.func @main(%lower: i8, %upper: i8, %step: i8) -> i8 {{
      %last = scf.for {flag} %i = %lower to %upper step %step iter_args(%x = %lower) -> i8 : i8 {{
        scf.yield %i : i8
      }}
      return %last : i8
    }}"""
    program = check(text, np.array([lower, upper, 20], np.int8))
    with pytest.raises(ExecutionError, match="step"):
        program(lower, upper, 0)


def test_branches():
    text = """func.func @main(%n: i32) -> i32 {
      %c0 = arith.constant 0 : i32
      %c1 = arith.constant 1 : i32
      cf.switch %n : i32, [default: ^loop(%n, %c0 : i32, i32), 7: ^end(%c0 : i32), -1: ^end(%c1 : i32)]
    ^unreached:
      cf.br ^end(%n : i32)
    ^end(%r: i32):
      %out = scf.execute_region -> i32 {
        %big = arith.cmpi sgt, %r, %c1 : i32
        cf.cond_br %big, ^same(%r : i32), ^same(%n : i32)
      ^same(%x: i32):
        scf.yield %x : i32
      }
      return %out : i32
    ^loop(%i: i32, %sum: i32):
      %next = arith.subi %i, %c1 : i32
      %more = arith.addi %sum, %i : i32
      %again = arith.cmpi sgt, %next, %c0 : i32
      cf.cond_br %again, ^loop(%next, %more : i32, i32), ^end(%more : i32)
    }"""
    check(text, *([np.int32(n)] for n in (7, -1, 1, 10)))


RECURSIVE = """func.func @main(%n: i64) -> i64 {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %valid = arith.cmpi sge, %n, %c0 : i64
  cf.assert %valid, "n is negative"
  %done = arith.cmpi eq, %n, %c1 : i64
  %r = scf.if %done -> i64 { scf.yield %c1 : i64 } else {
    %less = arith.subi %n, %c1 : i64
    %f = func.constant @main : (i64) -> i64
    %rest = func.call_indirect %f(%less) : (i64) -> i64
    %sum = arith.addi %rest, %n : i64
    scf.yield %sum : i64
  }
  return %r : i64
}"""


def test_recursion_and_its_failures():
    program = check(RECURSIVE, [20])
    with pytest.raises(ExecutionError, match=r"5:3: error: assertion failed: n is negative"):
        program(0)
    with pytest.raises(ExecutionError, match="recursion is too deep"):
        program(10**9)
    assert program(4)[0] == 10


def test_a_deep_chain_of_calls():
    links = [
        f"func.func private @f{i}(%x: i64) -> i64 {{ %y = call @f{i + 1}(%x) : (i64) -> i64\nreturn %y : i64 }}"
        for i in range(1200)
    ]
    last = "func.func private @f1200(%x: i64) -> i64 { return %x : i64 }"
    text = "\n".join([*links, last]).replace("private @f0(", "@main(")
    assert compile_as_written(text)(5)[0] == 5


def test_only_the_runner_s_functions_may_be_external():
    with pytest.raises(CompileError, match=r"3:\d+: error: .*@abort, which has no body"):
        compile_as_written("func.func private @abort()\nfunc.func @main() {\ncall @abort() : () -> ()\nreturn }")  # fmt: skip


def test_printing_is_the_interpreter_s(capsys):
    text = """func.func private @printMemrefF32(memref<*xf32>)
    func.func private @printI64(i64)
    func.func private @printNewline()
    func.func private @rtclock() -> f64
    func.func @main(%a: memref<2x3xf32>) -> i1 {
      %v = arith.constant dense<[[1.5, -2.0], [0.0, 1.0e20]]> : vector<2x2xbf16>
      vector.print %v : vector<2x2xbf16>
      %m = vector.constant_mask [2] : vector<3xi1>
      vector.print %m : vector<3xi1> punctuation <comma>
      vector.print str "text\\n"
      %n = arith.constant -3 : i64
      call @printI64(%n) : (i64) -> ()
      call @printNewline() : () -> ()
      %s = memref.subview %a[0, 1] [2, 2] [1, 1] : memref<2x3xf32> to memref<2x2xf32, strided<[3, 1], offset: 1>>
      %u = memref.cast %s : memref<2x2xf32, strided<[3, 1], offset: 1>> to memref<*xf32>
      call @printMemrefF32(%u) : (memref<*xf32>) -> ()
      %now = call @rtclock() : () -> f64
      %past = arith.constant 1.0e9 : f64
      %later = arith.cmpf ogt, %now, %past : f64
      return %later : i1
    }"""
    data = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert compile_as_written(text)(data)[0]
    native = capsys.readouterr().out
    interpret.run(parse_module(text), "main", [data])
    assert re.sub("0x\\w+", "", native) == re.sub("0x\\w+", "", capsys.readouterr().out)
    assert "( 1, 1, 0 ), text\n-3\n" in native


@pytest.mark.parametrize(("inner_loops", "is_split"), [(100, False), (300, True)])
def test_the_body_of_a_loop_is_split_later(inner_loops, is_split):
    inner = "scf.for %j = %n to %i step %n { memref.store %j, %m[] : memref<index> }\n"
    module = parse_module(f"""func.func @main(%m: memref<index>, %n: index) {{
      scf.for %i = %n to %n step %n {{ {inner * inner_loops} }}
      return }}""")
    function = module.body.first
    assert (function.body.first.body in pieces.plan_pieces(function)) == is_split
