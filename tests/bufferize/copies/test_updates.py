"""Updates that need no buffer beside the result."""

import numpy as np
import pytest
from support.bufferized import check_native, check_one_shot, check_whole_program, cost, count

import insitu


def shaped(shape, element="f32"):
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


@pytest.mark.parametrize(
    ("shape", "sizes", "old", "new", "strides", "element"),
    [
        ([40], [39], [0], [1], [1], "f32"),
        ([40], [37], [3], [0], [1], "f32"),
        ([150], [140], [2], [7], [1], "i8"),
        ([40], [18], [0], [2], [2], "f32"),
        ([3, 21], [3, 20], [0, 0], [0, 1], [1, 1], "f32"),
        ([5, 6], [4, 5], [0, 1], [1, 0], [1, 1], "f32"),
        ([5, 6], [4, 5], [1, 0], [0, 1], [1, 1], "f32"),
        ([2, 5, 3], [2, 4, 3], [0, 1, 0], [0, 0, 0], [1, 1, 1], "f32"),
        ([40], ["%n"], [0], [1], [1], "f32"),
        ([40], ["%n"], [2], [1], [1], "f32"),
    ],
)
def test_a_shift_within_a_buffer_goes_in_the_right_direction(
    shape, sizes, old, new, strides, element
):
    whole = shaped(shape, element)
    part = shaped(["?" if size == "%n" else size for size in sizes], element)
    box = f"[{', '.join(map(str, sizes))}] {strides}"
    text = f"""func.func @main(%x: {whole}, %n: index) -> {whole} {{
      %part = tensor.extract_slice %x{old} {box} : {whole} to {part}
      %r = tensor.insert_slice %part into %x{new} {box} : {part} into {whole}
      return %r : {whole} }}"""
    x = np.arange(np.prod(shape)).reshape(shape).astype("f4" if element == "f32" else "i1")
    assert count(check_whole_program(text, [x, 35], donate=(0,)), "memref.alloc") == 0
    assert check_native(text, [x, 35], donate=(0,)).arena_bytes == 0
    check_one_shot(text, [x, 35])


def test_a_splat_destination_is_filled():
    text = """func.func @main(%x: f32) -> tensor<4xf32> {
      %c1 = arith.constant 1 : index
      %ones = arith.constant dense<1.0> : tensor<4xf32>
      %r = tensor.insert %x into %ones[%c1] : tensor<4xf32>
      return %r : tensor<4xf32> }"""
    module = check_whole_program(text, [np.float32(5)])
    assert cost(module) == (0, 0) and count(module, "memref.global") == 0


T = shaped([40, 40])
UPDATES = {
    "an element": f"%u = tensor.insert %v into %a[%n, %n] : {T}",
    "two elements": f"""%t = tensor.insert %v into %a[%n, %n] : {T}
      %u = tensor.insert %v into %t[%c1, %n] : {T}""",
    "a row": f"""%row = tensor.extract_slice %b[3, 0] [1, 40] [1, 1] : {T} to tensor<40xf32>
      %u = tensor.insert_slice %row into %a[%n, 0] [1, 40] [1, 1] : tensor<40xf32> into {T}""",
    "a scatter": f"""%u = scf.for %i = %c1 to %n step %c1 iter_args(%t = %a) -> {T} {{
        %is_later = arith.cmpi sgt, %i, %c1 : index
        %next = scf.if %is_later -> {T} {{
          %set = tensor.insert %v into %t[%i, %i] : {T}
          scf.yield %set : {T} }} else {{ scf.yield %t : {T} }}
        scf.yield %next : {T} }}""",
}


@pytest.mark.parametrize("name", UPDATES)
def test_an_update_of_a_read_only_argument_lives_in_the_result_that_overwrites_it(name):
    text = f"""func.func @main(%a: {T}, %b: {T}, %v: f32, %n: index) -> {T} {{
      %c1 = arith.constant 1 : index
      {UPDATES[name]}
      %r = arith.addf %u, %b : {T}
      return %r : {T} }}"""
    a, b = np.random.default_rng(0).normal(size=(2, 40, 40)).astype("f4")
    check_native(text, [a, b, np.float32(7), 5])
    assert insitu.compile(text, threads=1).arena_bytes == 0
