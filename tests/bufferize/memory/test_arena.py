"""What goes into the arena, and what has to stay on the heap."""

import re

import numpy as np
import pytest
from support.bufferized import check_native

V, M = "tensor<64xf32>", "tensor<64x64xf32>"
X = (np.arange(64) % 3).astype(np.float32)
W = np.roll(np.eye(64, dtype=np.float32), 1, 0)
START = f"%zero = arith.constant 0.0 : f32\n%e = tensor.empty() : {V}\n"


def matvec(name, vector):
    return f"""{name}_z = linalg.fill ins(%zero : f32) outs(%e : {V}) -> {V}
      {name} = linalg.matvec ins(%w, {vector} : {M}, {V}) outs({name}_z : {V}) -> {V}\n"""


def twice(name):
    """A function that needs one temporary."""
    return f"""func.func private @{name}(%w: {M}, %x: {V}) -> {V} attributes {{no_inline}} {{
      {START} {matvec("%a", "%x")} {matvec("%b", "%a")} return %b : {V} }}\n"""


def external_symbols(program):
    declared = re.findall(r"^declare .*?@\"?([\w.]+)", program.llvm_ir, re.MULTILINE)
    return {name for name in declared if not name.startswith("llvm.")}


def test_a_model_with_a_loop_refers_to_no_allocator():
    program = check_native(
        f"""func.func @main(%w: {M}, %x: {V}, %n: index) -> {V} {{ {START}
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %r = scf.for %i = %c0 to %n step %c1 iter_args(%t = %x) -> {V} {{
            {matvec("%a", "%t")} {matvec("%b", "%a")}
            %sum = linalg.add ins(%b, %t : {V}, {V}) outs(%e : {V}) -> {V}
            {matvec("%c", "%sum")}
            scf.yield %c : {V} }}
          return %r : {V} }}""",
        [W, X, np.array(5)],
    )
    assert external_symbols(program) == set()
    assert 0 < program.arena_bytes <= 3 * X.nbytes


def test_callees_in_branches_that_exclude_each_other_share_their_bytes():
    calls = [f"%y = func.call @{name}(%w, %x) : ({M}, {V}) -> {V} scf.yield %y : {V}" for name in "fg"]  # fmt: skip
    main = f"""func.func @main(%w: {M}, %x: {V}, %c: i1) -> {V} {{
      %r = scf.if %c -> {V} {{ {calls[0]} }} else {{ {calls[1]} }}
      return %r : {V} }}"""
    program = check_native(twice("f") + twice("g") + main, [W, X, np.array(True)])
    assert (program.arena_bytes, external_symbols(program)) == (X.nbytes, set())


def branch(name):
    """It needs one temporary, and leaves its value in `name`."""
    return matvec(f"{name}_t", "%x") + matvec(name, f"{name}_t")


def call(name, callee, vector):
    return f"{name} = func.call @{callee}(%w, {vector}) : ({M}, {V}) -> {V}\n"


SWITCH = f"""%r = scf.index_switch %n -> {V}
  case 0 {{ {branch("%a")} scf.yield %a : {V} }}
  case 1 {{ {call("%b", "f", "%x")} scf.yield %b : {V} }}
  default {{ {branch("%c")} scf.yield %c : {V} }}"""
BLOCKS = f"""%first = arith.cmpi eq, %n, %c0 : index
  cf.cond_br %first, ^yes, ^no
  ^yes: {branch("%a")} return %a : {V}
  ^no: {call("%r", "f", "%x")}"""
CALLS_IN_A_LOOP = f"""%r = scf.for %i = %c0 to %n step %c1 iter_args(%t = %x) -> {V} {{
  {call("%a", "f", "%t")} {call("%b", "g", "%a")} scf.yield %b : {V} }}"""


@pytest.mark.parametrize(("body", "buffers"), [(SWITCH, 1), (BLOCKS, 1), (CALLS_IN_A_LOOP, 2)])
def test_what_is_never_live_together_shares_its_bytes(body, buffers):
    main = f"""func.func @main(%w: {M}, %x: {V}, %n: index) -> {V} {{ {START}
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      {body} return %r : {V} }}"""
    for n in range(3):
        program = check_native(twice("f") + twice("g") + main, [W, X, np.array(n)])
    assert (program.arena_bytes, external_symbols(program)) == (buffers * X.nbytes, set())


def test_a_temporary_that_is_live_across_recursion_is_on_the_heap():
    program = check_native(
        f"""func.func @main(%w: {M}, %x: {V}, %n: index) -> {V} {{ {START}
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %done = arith.cmpi eq, %n, %c0 : index
          %r = scf.if %done -> {V} {{ scf.yield %x : {V} }} else {{
            {matvec("%a", "%x")}
            %m = arith.subi %n, %c1 : index
            %inner = func.call @main(%w, %a, %m) : ({M}, {V}, index) -> {V}
            %sum = linalg.add ins(%inner, %a : {V}, {V}) outs(%e : {V}) -> {V}
            scf.yield %sum : {V} }}
          return %r : {V} }}""",
        [W, X, np.array(4)],
    )
    assert external_symbols(program)


def test_the_programs_own_allocation_moves_into_the_arena():
    program = check_native(
        """func.func @main(%x: f32, %i: index) -> f32 {
          %m = memref.alloc() : memref<100xf32>
          linalg.fill ins(%x : f32) outs(%m : memref<100xf32>)
          %r = memref.load %m[%i] : memref<100xf32>
          memref.dealloc %m : memref<100xf32>
          return %r : f32 }""",
        [np.float32(2), np.array(7)],
    )
    assert (program.arena_bytes, external_symbols(program)) == (400, set())
