"""Faults that are put into the buffer program itself, while its witnesses stay as they are."""

import numpy as np
import pytest
from support.bufferized import check_native, check_one_shot, check_whole_program

from insitu.bufferize import Options, bufferize, checker
from insitu.errors import CompileError
from insitu.ir import Builder
from insitu.syntax import parse_module

T = "tensor<8xi32>"


@pytest.fixture
def check(monkeypatch):
    def run(text, tamper, **options):
        def tampered(module, read_only):
            check_values(module, read_only)
            ops = {}
            for op in module.walk():
                ops.setdefault(op.name, []).append(op)
            tamper(ops)
            check_values(module, read_only)

        monkeypatch.setattr(checker, "check_values", tampered)
        bufferize(parse_module(text), Options(check=True, **options))

    check_values = checker.check_values
    return run


UPDATE = f"""func.func @main(%t: {T}, %x: i32, %i: index) -> ({T}, {T}) {{
  %u = tensor.insert %x into %t[%i] : {T}
  return %t, %u : {T}, {T}
}}"""


def test_a_lost_copy(check):
    with pytest.raises(CompileError, match="never reached"):
        check(UPDATE, lambda ops: ops["memref.copy"][0].erase())


def test_a_write_to_another_buffer_than_the_witness_names(check):
    def redirect(ops):
        ops["memref.store"][0].set_operand(1, ops["func.func"][0].body.args[0])

    with pytest.raises(CompileError, match="does not write the buffer"):
        check(UPDATE, redirect)


def test_a_read_of_another_buffer_than_the_witness_names(check):
    text = f"""func.func @main(%t: {T}, %u: {T}, %i: index) -> i32 {{
      %x = tensor.extract %t[%i] : {T}
      return %x : i32 }}"""

    def redirect(ops):
        ops["memref.load"][0].set_operand(0, ops["func.func"][0].body.args[1])

    with pytest.raises(CompileError, match="holds none of its operands"):
        check(text, redirect)


def test_a_write_to_a_constant(check):
    text = f"""func.func @main(%x: i32, %i: index) -> {T} {{
      %k = arith.constant dense<1> : {T}
      %u = tensor.insert %x into %k[%i] : {T}
      return %u : {T} }}"""

    def redirect(ops):
        ops["memref.store"][0].set_operand(1, ops["memref.get_global"][0].result)

    with pytest.raises(CompileError, match="writes to a constant"):
        check(text, redirect)


def test_a_part_that_is_copied_to_the_wrong_offset(check):
    text = f"""func.func @main(%a: {T}, %b: {T}) -> tensor<16xi32> {{
      %r = tensor.concat dim(0) %a, %b : ({T}, {T}) -> tensor<16xi32>
      return %r : tensor<16xi32> }}"""

    def exchange(ops):
        first, second = ops["memref.copy"]
        a, b = first.operands[0], second.operands[0]
        first.set_operand(0, b)
        second.set_operand(0, a)

    with pytest.raises(CompileError, match="check failed"):
        check(text, exchange)


def test_a_write_to_a_buffer_that_a_loop_may_have_handed_on(check):
    text = f"""func.func @main(%a: {T}, %b: {T}, %n: index) -> ({T}, {T}) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%p = %a, %q = %b) -> ({T}, {T}) {{
        scf.yield %q, %p : {T}, {T}
      }}
      return %r#0, %r#1 : {T}, {T} }}"""

    def copy_back(ops):
        loop = ops["scf.for"][0]
        Builder.after(loop).op("memref.copy", [loop.results[0], ops["func.func"][0].body.args[0]])

    with pytest.raises(CompileError, match="reads operand 1 after it is overwritten"):
        check(text, copy_back)


@pytest.mark.parametrize("victim", [0, 23, 49])
def test_one_slice_among_many_is_overwritten(check, victim):
    big, count = "tensor<400xi32>", 50
    lines = [
        *(f"%s{i} = tensor.extract_slice %t[{8 * i}] [8] [1] : {big} to {T}" for i in range(count)),
        *(f"%u{i} = tensor.insert %x into %s{i}[%i] : {T}" for i in range(count)),
        *(f"%x{i} = tensor.extract %u{i}[%j] : {T}" for i in range(count)),
    ]
    text = (
        f"func.func @main(%t: {big}, %x: i32, %i: index, %j: index) {{ {' '.join(lines)} return }}"
    )

    def repeat_store(ops):
        Builder.before(ops["memref.load"][0].prev).insert(ops["memref.store"][victim].clone())

    with pytest.raises(CompileError, match="after it is overwritten"):
        check(text, repeat_store)


def test_a_slice_that_is_the_whole_only_at_run_time_raises_no_alarm():
    text = """
    func.func @main(%a: tensor<?xi64>) -> tensor<?xi64> {
      %b = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]} outs(%a : tensor<?xi64>) {
      ^bb0(%x: i64):
        %y = arith.addi %x, %x : i64
        linalg.yield %y : i64
      } -> tensor<?xi64>
      %c = tensor.cast %b : tensor<?xi64> to tensor<3xi64>
      %d = tensor.insert_slice %c into %a[0] [3] [1] : tensor<3xi64> into tensor<?xi64>
      return %d : tensor<?xi64>
    }"""
    check_native(text, [np.arange(3)])


def test_an_unused_copy_needs_no_source():
    text = f"""func.func private @bump(%t: {T}, %x: i32, %i: index) -> {T} attributes {{no_inline}} {{
      %u = tensor.insert %x into %t[%i] : {T}
      return %u : {T}
    }}
    func.func @main(%t: {T}, %x: i32, %i: index) -> {T} {{
      %own = linalg.add ins(%t, %t : {T}, {T}) outs(%t : {T}) -> {T}
      %r = func.call @bump(%own, %x, %i) : ({T}, i32, index) -> {T}
      %unused = linalg.copy ins(%own : {T}) outs(%r : {T}) -> {T}
      return %r : {T}
    }}"""
    check_whole_program(text, [np.arange(8, dtype=np.int32), np.int32(9), np.int64(2)])


def test_a_part_that_is_all_of_its_buffer():
    any, square = "tensor<?x?xi32>", "tensor<3x3xi32>"
    text = f"""func.func @main(%a: {any}) -> {square} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %s = tensor.cast %a : {any} to {square}
      %b = tensor.insert_slice %s into %a[0, 0] [3, 3] [1, 1] : {square} into {any}
      %m = tensor.dim %b, %c1 : {any}
      %n = tensor.dim %a, %c0 : {any}
      %r = tensor.insert_slice %b into %s[0, 0] [%m, %n] [1, 1] : {any} into {square}
      return %r : {square}
    }}"""
    check_native(text, [np.arange(9, dtype=np.int32).reshape(3, 3)])


def test_an_op_in_place_on_a_choice_between_equal_views():
    part = "tensor<2xi32>"
    text = f"""func.func @main(%t: {T}, %p: i1) -> {part} {{
      %a = tensor.extract_slice %t[1] [2] [1] : {T} to {part}
      %b = tensor.extract_slice %a[0] [2] [1] : {part} to {part}
      %c = arith.select %p, %a, %b : {part}
      %r = linalg.add ins(%b, %b : {part}, {part}) outs(%c : {part}) -> {part}
      return %r : {part}
    }}"""
    check_one_shot(text, [np.arange(8, dtype=np.int32), np.True_])
