"""Memrefs: views, lifetimes, and what overlapping operands do."""

import numpy as np
import pytest

from insitu import interpret
from insitu.errors import ExecutionError
from insitu.syntax import parse_module

M, ROW = "memref<3x4xi32>", "memref<3xi32, strided<[1], offset: ?>>"
PRELUDE = """
memref.global constant @table : memref<2xi32> = dense<[5, 6]>
memref.global @counter : memref<i32> = dense<40>
func.func private @local() -> memref<i32> {
  %s = memref.alloca() : memref<i32>
  return %s : memref<i32>
}"""
HEAP = "%h = memref.alloc() : memref<i32>\n"
FREE = "memref.dealloc %h : memref<i32>\n"
NEIGHBOURS = f"""%left = memref.subview %m[%c0, 0] [1, 3] [1, 1] : {M} to {ROW}
                 %right = memref.subview %m[%c0, 1] [1, 3] [1, 1] : {M} to {ROW}\n"""


def matrix():
    return np.arange(12, dtype=np.int32).reshape(3, 4)


def run(body, type=None, argument=None, **options):
    text = f"""{PRELUDE}
    func.func @main(%m: {M}) -> ({type or ""}) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c4 = arith.constant 4 : index
      %nine = arith.constant 9 : i32
      %true = arith.constant true
      {body}
      return {f"%r : {type}" if type else ""} }}"""
    args = [matrix() if argument is None else argument]
    results = interpret.run(parse_module(text), "main", args, **options)
    return results[0].tolist() if results else None


@pytest.mark.parametrize(
    ("op", "type", "expected"),
    [
        (f"memref.subview %m[1, 1] [2, 2] [1, 2] : {M} to", "memref<2x2xi32, strided<[4, 2], offset: 5>>", matrix()[1:, 1::2]),
        (f"memref.subview %m[0, 2] [3, 1] [1, 1] : {M} to", "memref<3xi32, strided<[4], offset: 2>>", matrix()[:, 2]),
        (f"memref.transpose %m (i, j) -> (j, i) : {M} to", "memref<4x3xi32, strided<[1, 4]>>", matrix().T),
        (f"memref.collapse_shape %m [[0, 1]] : {M} into", "memref<12xi32>", matrix().ravel()),
        (f"memref.expand_shape %m [[0], [1, 2]] output_shape [3, 2, 2] : {M} into", "memref<3x2x2xi32>", matrix().reshape(3, 2, 2)),
        (f"memref.reinterpret_cast %m to offset: [9], sizes: [3], strides: [-2] : {M} to", "memref<3xi32, strided<[-2], offset: 9>>", [9, 7, 5]),
        (f"memref.cast %m : {M} to", "memref<*xi32>", matrix()),
        (f"bufferization.clone %m : {M} to", M, matrix()),
    ],
)  # fmt: skip
def test_views(op, type, expected):
    assert run(f"%r = {op} {type}", type, check_leaks=True) == np.asarray(expected).tolist()


def test_metadata():
    body = f"""%s = memref.subview %m[1, 2] [2, 1] [1, 1] : {M} to memref<2xi32, strided<[4], offset: 6>>
      %base, %offset, %size, %stride = memref.extract_strided_metadata %s
        : memref<2xi32, strided<[4], offset: 6>> -> memref<i32>, index, index, index
      %p = memref.extract_aligned_pointer_as_index %s : memref<2xi32, strided<[4], offset: 6>> -> index
      %q = memref.extract_aligned_pointer_as_index %m : {M} -> index
      %gap = arith.subi %p, %q : index
      %r = tensor.from_elements %offset, %size, %stride, %gap : tensor<4xindex>"""
    assert run(body, "tensor<4xindex>") == [6, 2, 4, 0]


def test_views_of_an_arena_share_its_bytes_and_start_as_poison():
    body = """%arena = memref.alloca() : memref<12xi8>
      %int = memref.view %arena[%c4][] : memref<12xi8> to memref<i32>
      %bits = arith.constant 0x40000000 : i32
      memref.store %bits, %int[] : memref<i32>
      %all = memref.view %arena[%c0][] : memref<12xi8> to memref<3xf32>
      %r = bufferization.to_tensor %all : memref<3xf32> to tensor<3xf32>"""
    assert str(run(body, "tensor<3xf32>")) == "[nan, 2.0, nan]"


def test_globals_atomics_and_nested_memrefs():
    body = """%g = memref.get_global @counter : memref<i32>
      %cell = memref.alloca() : memref<memref<i32>>
      memref.store %g, %cell[] : memref<memref<i32>>
      %same = memref.load %cell[] : memref<memref<i32>>
      %old = memref.atomic_rmw addi %nine, %same[] : (i32, memref<i32>) -> i32
      %r = memref.get_global @counter : memref<i32>"""
    assert run(body, "memref<i32>") == 49


def test_vector_elements_are_loaded_by_value():
    body = """%b = memref.alloca() : memref<2xvector<3xi32>>
      %one = arith.constant dense<[1, 2, 3]> : vector<3xi32>
      %two = arith.constant dense<2> : vector<3xi32>
      memref.store %one, %b[%c1] : memref<2xvector<3xi32>>
      %r = memref.load %b[%c1] : memref<2xvector<3xi32>>
      memref.store %two, %b[%c1] : memref<2xvector<3xi32>>"""
    assert run(body, "vector<3xi32>") == [1, 2, 3]


@pytest.mark.parametrize("make", [matrix, lambda: matrix().T.copy().T, lambda: matrix()[::-1]])
def test_arguments_of_any_layout_are_updated_in_place(make):
    argument, expected = make(), make()
    expected[1, 0] = 9
    body = f"""%flat = memref.collapse_shape %m [[0, 1]] : {M} into memref<12xi32>
               affine.store %nine, %flat[4] : memref<12xi32>"""
    run(body, argument=argument)
    assert (argument == expected).all()


def test_arguments_may_alias():
    text = """func.func @main(%a: memref<3xi32>, %b: memref<3xi32>) {
      linalg.add ins(%a, %a : memref<3xi32>, memref<3xi32>) outs(%b : memref<3xi32>)
      return }"""
    array = np.ones(4, np.int32)
    interpret.run(parse_module(text), "main", [array[:3], array[1:]])
    assert array.tolist() == [1, 2, 4, 8]


def test_overlapping_operands_run_in_loop_order():
    smear = NEIGHBOURS + f"linalg.copy ins(%left : {ROW}) outs(%right : {ROW})"
    square = "memref<2x2xi32, strided<[4, 1], offset: 6>>"
    flip = f"""%s = memref.subview %m[1, 2] [2, 2] [1, 1] : {M} to {square}
               linalg.transpose ins(%s : {square}) outs(%s : {square}) permutation = [1, 0]"""
    argument = matrix()
    run(f"{smear}\n{flip}", argument=argument)
    assert argument[0].tolist() == [0, 0, 0, 0]
    assert argument[1, 3] == argument[2, 2]


def test_a_body_sees_its_own_stores():
    body = f"""linalg.map outs(%m : {M}) (%old: i32) {{
      %first = memref.load %m[%c0, %c0] : {M}
      %sum = arith.addi %first, %nine : i32
      linalg.yield %sum : i32 }}"""
    argument = matrix()
    run(body, argument=argument)
    assert argument.ravel().tolist() == [9] + [18] * 11


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (HEAP + FREE + "%x = memref.load %h[] : memref<i32>", "reads a buffer after it was freed"),
        (HEAP + FREE + FREE, "frees a buffer twice"),
        (HEAP, "'memref.alloc' op leaks"),
        (f"memref.dealloc %m : {M}", r"not on the heap \(argument\)"),
        ("%h = memref.alloca() : memref<i32>\n" + FREE, r"not on the heap \(stack\)"),
        ("%s = call @local() : () -> memref<i32>\nmemref.store %nine, %s[] : memref<i32>", "after its scope ended"),
        ("%g = memref.get_global @table : memref<2xi32>\nmemref.store %nine, %g[%c0] : memref<2xi32>", "read-only global"),
        (f"memref.store %nine, %m[%c0, %c4] : {M}", "index 4 in dimension 1"),
        (f"%s = memref.subview %m[%c4, 0] [1, 3] [1, 1] : {M} to {ROW}", "out of bounds"),
        (NEIGHBOURS + f"memref.copy %left, %right : {ROW} to {ROW}", "buffers that overlap"),
        (NEIGHBOURS + f"%x = memref.cast %right : {ROW} to memref<3xi32>", "whose layout is strided<.1., offset: 1>"),
        (
            f"""%x = memref.reinterpret_cast %m to offset: [0], sizes: [13], strides: [1] : {M} to memref<13xi32>
                %y = memref.load %x[%c0] : memref<13xi32>""",
            "outside its allocation",
        ),
        (
            f"""%s = memref.subview %m[0, 0] [%c1, 2] [1, 1] : {M} to memref<?x2xi32, strided<[4, 1]>>
                %t = memref.subview %m[0, 0] [2, 2] [1, 1] : {M} to memref<2x2xi32, strided<[4, 1]>>
                %u = memref.cast %t : memref<2x2xi32, strided<[4, 1]>> to memref<2x2xi32, strided<[?, 1]>>
                %x = memref.collapse_shape %u [[0, 1]] : memref<2x2xi32, strided<[?, 1]>> into memref<4xi32, strided<[1]>>""",
            "not contiguous",
        ),
    ],
)  # fmt: skip
def test_misuse_is_a_located_error(body, message):
    with pytest.raises(ExecutionError, match=rf"<string>:\d+:\d+: error: .*{message}"):
        run(body, check_leaks=True)


def test_a_read_only_array_is_not_written():
    argument = matrix()
    argument.flags.writeable = False
    assert run(f"%r = memref.load %m[%c1, %c1] : {M}", "i32", argument) == 5
    with pytest.raises(ExecutionError, match="writes to a read-only argument"):
        run(f"linalg.fill ins(%nine : i32) outs(%m : {M})", argument=argument)


def test_dealloc_frees_once_and_spares_what_is_retained():
    body = f"""{HEAP} %r = memref.alloc() : memref<i32>
      %owned = bufferization.dealloc (%h, %h, %r : memref<i32>, memref<i32>, memref<i32>)
        if (%true, %true, %true) retain (%r : memref<i32>)
      cf.assert %owned, "ownership passes on"
      memref.store %nine, %r[] : memref<i32>"""
    assert run(body, "memref<i32>", check_leaks=True) == 9


def test_statistics():
    body = f"""scf.for %i = %c0 to %c4 step %c1 {{
      %t = memref.alloc() : {M}
      memref.copy %m, %t : {M} to {M}
      memref.dealloc %t : {M} }}"""
    statistics = interpret.Statistics()
    run(body, statistics=statistics)
    assert statistics == interpret.Statistics(
        allocations=4, allocated_bytes=192, peak_bytes=48, copies=4, copied_bytes=192
    )
