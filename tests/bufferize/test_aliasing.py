"""Ways for two values to end up in one buffer that random programs seldom find."""

import pytest
from support.bufferized import check_native, check_one_shot, check_whole_program
from support.small_programs import SQUARE, M, N, V, W, X, binary, main, matvec

D, ANY = "tensor<?xf32>", "memref<4xf32, strided<[?], offset: ?>>"
TWO = SQUARE + binary("%u", "add", "%x", "%x")
AS_DYNAMIC = f"%d = tensor.cast %u : {V} to {D}\n"
STEP = f"""{matvec("%v", "%a")}
  %earlier = tensor.cast %b : {D} to {V}
  {binary("%next", "add", "%v", "%earlier", "%v")}
  %kept = tensor.cast %a : {V} to {D}\n"""

CASES = {
    "a loop hands an argument on under another type": main(
        TWO + AS_DYNAMIC + f"""%r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %t, %b = %d) -> ({V}, {D}) {{
          {STEP} scf.yield %next, %kept : {V}, {D} }}
        return %r#0, %r#1 : {V}, {D}""", f"{V}, {D}"),
    "a branch hands an argument on under another type": main(
        TWO + AS_DYNAMIC + f"""cf.br ^head(%c0, %t, %d : index, {V}, {D})
        ^head(%i: index, %a: {V}, %b: {D}):
          %go = arith.cmpi slt, %i, %n : index
          cf.cond_br %go, ^body, ^exit
        ^body: {STEP}
          %j = arith.addi %i, %c1 : index
          cf.br ^head(%j, %next, %kept : index, {V}, {D})
        ^exit: return %a, %b : {V}, {D}""", f"{V}, {D}"),
    "threads use a shared output as scratch": main(
        TWO + f"""%r:2 = scf.forall (%i) in (4) shared_outs(%o = %t, %p = %u) -> ({V}, {V}) {{
          %cell = tensor.extract_slice %o[%i] [1] [1] : {V} to tensor<1xf32>
          %v = linalg.fill ins(%zero : f32) outs(%cell : tensor<1xf32>) -> tensor<1xf32>
          scf.forall.in_parallel {{ tensor.parallel_insert_slice %v into %p[%i] [1] [1] : tensor<1xf32> into {V} }} }}
        return %r#0, %r#1 : {V}, {V}""", f"{V}, {V}"),
    "a callee hands out its argument's buffer": f"""
        func.func private @expose(%t: {V}) -> {ANY} attributes {{no_inline}} {{
          %m = bufferization.to_buffer %t read_only : {V} to {ANY}
          return %m : {ANY} }}""" + main(
        SQUARE + f"""%m = func.call @expose(%t) : ({V}) -> {ANY}
        {binary("%u", "add", "%t", "%t", "%t")}
        %old = memref.load %m[%c1] : {ANY}
        %r = tensor.insert %old into %u[%c0] : {V}
        return %r : {V}"""),
    "a callee returns a global that its caller then writes": f"""
        memref.global "private" @state : memref<4xf32> = dense<2.0>
        func.func private @get() -> {V} attributes {{no_inline}} {{
          %m = memref.get_global @state : memref<4xf32>
          %t = bufferization.to_tensor %m restrict : memref<4xf32> to {V}
          return %t : {V} }}""" + main(
        f"""%m = memref.get_global @state : memref<4xf32>
        %t = func.call @get() : () -> {V}
        memref.store %zero, %m[%c0] : memref<4xf32>
        {binary("%r", "add", "%t", "%x")}
        return %r : {V}"""),
    "threads that write one tile each read its initial value": main(
        SQUARE + f"""%r = scf.forall (%i) in (3) shared_outs(%o = %t) -> {V} {{
          %half = tensor.extract_slice %t[0] [2] [1] : {V} to tensor<2xf32>
          %v = arith.addf %half, %half : tensor<2xf32>
          scf.forall.in_parallel {{ tensor.parallel_insert_slice %v into %o[0] [2] [1] : tensor<2xf32> into {V} }} }}
        return %r : {V}"""),
    "a tensor's memref is carried to the next trip": main(
        SQUARE + f"""%first = bufferization.to_buffer %x read_only : {V} to memref<4xf32>
        %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %t, %m = %first) -> ({V}, memref<4xf32>) {{
          {binary("%v", "add", "%a", "%a", "%a")}
          %old = memref.load %m[%c1] : memref<4xf32>
          %b = tensor.insert %old into %v[%c0] : {V}
          %next = bufferization.to_buffer %b read_only : {V} to memref<4xf32>
          scf.yield %b, %next : {V}, memref<4xf32> }}
        return %r#0 : {V}"""),
    "a loop's argument is read both in step and reversed": main(
        SQUARE + f"""%r = scf.for %i = %c0 to %n step %c1 iter_args(%a = %t) -> {V} {{
          %b = linalg.generic {{iterator_types = ["parallel"], indexing_maps = [
              affine_map<(k) -> (3 - k)>, affine_map<(k) -> (k)>, affine_map<(k) -> (k)>]}}
              ins(%a, %a : {V}, {V}) outs(%e : {V}) {{ ^bb0(%p: f32, %q: f32, %o: f32):
            %d = arith.subf %p, %q : f32
            linalg.yield %d : f32 }} -> {V}
          scf.yield %b : {V} }}
        return %r : {V}"""),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("check", [check_whole_program, check_one_shot, check_native])
def test_values_are_kept(name, check):
    check(CASES[name], [X, W, N])


@pytest.mark.parametrize("trips", [1, 2])
def test_donated_arguments_that_a_loop_swaps_reach_their_own_results(trips):
    text = f"""func.func @main(%x: {M}, %y: {M}, %n: index) -> ({M}, {M}) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %y, %b = %x) -> ({M}, {M}) {{
        {binary("%sum", "add", "%a", "%b", "%b", M)}
        scf.yield %sum, %a : {M}, {M} }}
      return %r#0, %r#1 : {M}, {M} }}"""
    check_whole_program(text, [W, W + 5, N * 0 + trips], donate=(0, 1))


@pytest.mark.parametrize("check", [check_whole_program, check_one_shot, check_native])
def test_a_while_loop_forwards_one_dynamic_tensor_twice(check):
    types = f"index, {D}, {D}"
    text = f"""func.func @main(%x: {D}, %n: index) -> {D} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %r:3 = scf.while (%i = %c0, %a = %x, %b = %x) : ({types}) -> ({types}) {{
        %more = arith.cmpi ult, %i, %n : index
        scf.condition(%more) %i, %b, %b : {types}
      }} do {{
      ^bb0(%j: index, %p: {D}, %q: {D}):
        {binary("%unused", "add", "%p", "%p", "%p", D)}
        %next = arith.addi %j, %c1 : index
        scf.yield %next, %q, %x : {types} }}
      return %r#2 : {D} }}"""
    check(text, [X, N])
