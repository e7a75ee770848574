"""Views, copies, allocation and globals."""

import numpy as np
import pytest
from support.native import check, compile_as_written

from insitu import CompileError, ExecutionError
from insitu.interpret import dtype_of
from insitu.syntax import parse_type

ANY_2D = "memref<?x?xf32, strided<[?, ?], offset: ?>>"
DATA = np.arange(24, dtype=np.float32).reshape(4, 6)


@pytest.mark.parametrize(
    ("body", "type"),
    [
        ("%r = memref.subview %a[1, %i] [2, %i] [2, 1] : $ to @", "memref<2x?xf32, strided<[12, 1], offset: ?>>"),
        ("%r = memref.subview %a[0, 2] [4, 1] [1, 1] : $ to @", "memref<4xf32, strided<[6], offset: 2>>"),
        ("%r = memref.subview %a[3, 5] [2, 3] [-1, -2] : $ to @", "memref<2x3xf32, strided<[-6, -2], offset: 23>>"),
        ("%r = memref.transpose %a (i, j) -> (j, i) : $ to @", "memref<6x4xf32, strided<[1, 6]>>"),
        ("%r = memref.expand_shape %a [[0], [1, 2]] output_shape [4, 2, 3] : $ into @", "memref<4x2x3xf32>"),
        ("%r = memref.collapse_shape %a [[0, 1]] : $ into @", "memref<24xf32>"),
        ("%r = memref.reinterpret_cast %a to offset: [%i], sizes: [%i, 3], strides: [%i, 4] : $ to @", "memref<?x3xf32, strided<[?, 4], offset: ?>>"),
        ("%r = memref.cast %a : $ to @", "memref<*xf32>"),
        ("%u = memref.cast %a : $ to memref<*xf32>\n%r = memref.cast %u : memref<*xf32> to @", ANY_2D),
        ("%r = memref.assume_alignment %a, 4 : $", "memref<4x6xf32>"),
        ("%r = memref.memory_space_cast %a : $ to @", "memref<4x6xf32, 1>"),
        ("%s = memref.get_global ^shape : memref<3xi32>\n%r = memref.reshape %a(%s) : ($, memref<3xi32>) -> @", "memref<?x?x?xf32>"),
        ("%s = memref.get_global ^shape : memref<3xi32>\n%d = memref.cast %s : memref<3xi32> to memref<?xi32>\n%r = memref.reshape %a(%d) : ($, memref<?xi32>) -> @", "memref<*xf32>"),
        ("%b, %o, %n:2, %s:2 = memref.extract_strided_metadata %a : $ -> memref<f32>, index, index, index, index, index\n%r = memref.reinterpret_cast %b to offset: [%o], sizes: [%n#1, %n#0], strides: [%s#1, %s#0] : memref<f32> to @", ANY_2D),
    ],
)  # fmt: skip
def test_views_cross_calls(body, type):
    body = body.replace("$", "memref<4x6xf32>").replace("@", type).replace("^", "@")
    text = f"""memref.global constant @shape : memref<3xi32> = dense<[2, 3, 4]>
    func.func private @view(%a: memref<4x6xf32>, %i: index) -> {type} {{
      {body}
      return %r : {type}
    }}
    func.func @main(%a: memref<4x6xf32>, %i: index) -> ({type}, index, index) {{
      %r = call @view(%a, %i) : (memref<4x6xf32>, index) -> {type}
      %rank = memref.rank %r : {type}
      %one = arith.constant 1 : index
      %last = arith.subi %rank, %one : index
      %size = memref.dim %r, %last : {type}
      return %r, %rank, %size : {type}, index, index
    }}"""
    check(text, [DATA, 2])


def test_collapsing_ignores_the_stride_of_a_dynamic_unit_dimension():
    result = "memref<?xf32, strided<[?], offset: ?>>"
    text = f"""func.func @main(%a: memref<4x6xf32>, %m: index, %n: index) -> {result} {{
      %s = memref.subview %a[0, 0] [%m, %n] [1, 1] : memref<4x6xf32> to memref<?x?xf32, strided<[6, 1]>>
      %c = memref.cast %s : memref<?x?xf32, strided<[6, 1]>> to {ANY_2D}
      %r = memref.collapse_shape %c [[0, 1]] : {ANY_2D} into {result}
      return %r : {result}
    }}"""
    check(text, [DATA, 4, 1], [DATA, 1, 3], [DATA, 2, 6])


@pytest.mark.parametrize("type", [ANY_2D, "memref<?x?xf32>", "memref<*xf32>", "memref<4x6xf32, strided<[20, 1]>>"])  # fmt: skip
@pytest.mark.parametrize("view", [np.s_[:4, :6], np.s_[::2, ::2], np.s_[3::-1, 6:]], ids=str)
def test_copy(type, view):
    text = f"""func.func @main(%a: {type}, %b: {ANY_2D}) {{
      memref.copy %a, %b : {type} to {ANY_2D}
      return
    }}"""
    program, target, want = compile_as_written(text), np.zeros((8, 12), "f4"), np.zeros((8, 12))
    program(DATA.copy(), target[view])
    want[view] = DATA
    np.testing.assert_array_equal(target, want)
    with pytest.raises(ExecutionError, match="differ in shape"):
        program(DATA.copy(), target)


def test_a_dense_copy_is_one_memcpy():
    program = check(
        """func.func @main(%a: memref<9x40xi1>, %b: memref<9x40xi1>) {
          memref.copy %a, %b : memref<9x40xi1> to memref<9x40xi1>
          return
        }""",
        [np.ones((9, 40), bool), np.zeros((9, 40), bool)],
    )
    assert program.llvm_ir.count("llvm.memcpy") == 1
    assert "i64 360," in program.llvm_ir


def test_heap():
    program = check(
        """func.func @main(%a: memref<?xf32>, %n: index) -> memref<?xf32> {
          %c0 = arith.constant 0 : index
          %m = memref.dim %a, %c0 : memref<?xf32>
          %first = memref.alloc(%n) : memref<?xf32>
          %second = memref.alloc(%m) {alignment = 4096} : memref<?xf32>
          %third = memref.alloc() : memref<3xf32, strided<[5], offset: 7>>
          memref.copy %a, %second : memref<?xf32> to memref<?xf32>
          %r = memref.realloc %second(%n) : memref<?xf32> to memref<?xf32>
          memref.dealloc %first : memref<?xf32>
          return %r : memref<?xf32>
        }""",
        [DATA[0], 4],
        [DATA[0], 0],
    )
    for size, message in [(-1, "negative"), (2**62, "too large"), (2**58, "out of memory")]:
        with pytest.raises(ExecutionError, match=rf"4:\d+: error: .*{message}"):
            program(DATA[0].copy(), size)


def test_freeing_an_argument_is_an_error():
    text = "func.func @main(%a: memref<6xf32>) {\nmemref.dealloc %a : memref<6xf32>\nreturn }"
    with pytest.raises(ExecutionError, match="did not allocate"):
        compile_as_written(text)(DATA.copy()[2])


ALLOCAS = """%small = memref.alloca() : memref<1000xindex>
  %large = memref.alloca(%n) : memref<?xindex>
  memref.store %i, %small[%c1] : memref<1000xindex>
  memref.store %i, %large[%c1] : memref<?xindex>
  memref.copy %small, %out : memref<1000xindex> to memref<1000xindex>
  func.call @touch(%large) : (memref<?xindex>) -> ()"""


@pytest.mark.parametrize(
    "loop",
    [
        "scf.for %i = %c0 to %trips step %c1 { BODY }",
        """scf.while (%j = %c0) : (index) -> index {
          %more = arith.cmpi slt, %j, %trips : index
          scf.condition(%more) %j : index
        } do { ^body(%i: index): BODY
          %next = arith.addi %i, %c1 : index
          scf.yield %next : index
        }""",
    ],
)
def test_allocas_do_not_grow_the_stack_in_a_loop(loop):
    program = compile_as_written(f"""
    func.func private @touch(%m: memref<?xindex>) attributes {{no_inline}} {{ return }}
    func.func @main(%out: memref<1000xindex>, %n: index, %trips: index) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      {loop.replace("BODY", ALLOCAS)}
      return
    }}""")
    out = np.zeros(1000, np.int64)
    program(out, 10_000, 20_000)
    assert out[1] == 19_999
    with pytest.raises(ExecutionError, match="too large for the stack"):
        program(out, 10**9, 1)


@pytest.mark.parametrize(
    ("type", "value"),
    [
        ("3xf32", "dense<[1.5, -2.0, 3.0]>"),
        ("3xi1", "dense<[true, false, true]>"),
        ("3xi4", "dense<[-8, 7, -1]>"),
        ("3xi24", "dense<[-8, 7, 100000]>"),
        ("2xbf16", "dense<0.5>"),
        ("0xf32", "dense<>"),
        ("500xf64", "dense<2.5>"),
        ("200xi16", f"dense<{list(range(200))}>"),
    ],
)
@pytest.mark.parametrize("constant", ["constant", ""])
def test_globals(type, value, constant):
    text = f"""memref.global "private" {constant} @"a b" : memref<{type}> = {value}
    func.func @main(%out: memref<{type}>) {{
      %g = memref.get_global @"a b" : memref<{type}>
      memref.copy %g, %out : memref<{type}> to memref<{type}>
      return
    }}"""
    size, element = type.split("x")
    check(text, [np.zeros(int(size), dtype_of(parse_type(element)))])


def test_weights_are_not_text_and_globals_keep_their_state():
    weights = np.arange(50_000, dtype=np.float32)
    program = compile_as_written(f"""
    memref.global constant @w : memref<50000xf32> = dense<"0x{weights.tobytes().hex()}">
    memref.global @count : memref<i64> = dense<7>
    func.func @main() -> f32 {{
      %w = memref.get_global @w : memref<50000xf32>
      %count = memref.get_global @count : memref<i64>
      %c1 = arith.constant 1 : i64
      %n = memref.generic_atomic_rmw %count[] : memref<i64> {{
      ^body(%old: i64):
        %new = arith.addi %old, %c1 : i64
        memref.atomic_yield %new : i64
      }}
      %i = arith.index_cast %n : i64 to index
      %x = memref.load %w[%i] : memref<50000xf32>
      return %x : f32
    }}""")
    assert len(program.llvm_ir) < 10_000
    assert [program()[0], program()[0]] == [7, 8]


def test_an_external_global_is_a_located_error():
    with pytest.raises(CompileError, match=r"3:\d+: .*external global 'g'"):
        compile_as_written("""memref.global @g : memref<f32>
        func.func @main() {
          %g = memref.get_global @g : memref<f32>
          return
        }""")


@pytest.mark.parametrize(
    ("kind", "type", "dtype"),
    [(kind, "f32", "f4") for kind in ("addf", "mulf", "maximumf", "minnumf", "assign")]
    + [(kind, "i8", "i1") for kind in ("addi", "muli", "maxs", "minu", "ori", "andi")],
)
def test_atomics(kind, type, dtype):
    text = f"""func.func @main(%m: memref<2x{type}>, %x: {type}, %i: index) -> {type} {{
      %old = memref.atomic_rmw {kind} %x, %m[%i] : ({type}, memref<2x{type}>) -> {type}
      memref.prefetch %m[%i], read, locality<3>, data : memref<2x{type}>
      return %old : {type}
    }}"""
    check(text, [np.array([1, -6], dtype), np.array(5, dtype), 1])
