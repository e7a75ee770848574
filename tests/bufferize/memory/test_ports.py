"""`--io-in-arena`."""

import ctypes
import re

import numpy as np
import pytest
from soak import GENERATORS
from support.differential import assert_same, reference
from support.tools import require

import insitu
from insitu.runtime.memory import aligned_bytes

TYPE = "tensor<1024xf32>"
REVERSAL = f"""tensor.generate {{
  ^bb0(%i: index):
    %at = affine.apply affine_map<(i) -> (1023 - i)>(%i)
    %e = tensor.extract SOURCE[%at] : {TYPE}
    tensor.yield %e : f32
}} : {TYPE}"""
CHAIN = f"""
func.func private @reverse(%x: {TYPE}) -> {TYPE} attributes {{no_inline}} {{
  %r = {REVERSAL.replace("SOURCE", "%x")}
  return %r : {TYPE}
}}
func.func @main(%x: {TYPE}) -> {TYPE} {{
  %a = call @reverse(%x) : ({TYPE}) -> {TYPE}
  %b = call @reverse(%a) : ({TYPE}) -> {TYPE}
  %c = call @reverse(%b) : ({TYPE}) -> {TYPE}
  return %c : {TYPE}
}}"""
MIXED = """
func.func @main(%x: tensor<?xi32>, %k: i32, %m: memref<3xi32>, %d: tensor<3xi32>, %unused: tensor<5xi32>)
    -> (tensor<?xi32>, i32, tensor<3xi32>) {
  %zero = arith.constant 0 : index
  %twice = arith.addi %x, %x : tensor<?xi32>
  %old = memref.load %m[%zero] : memref<3xi32>
  memref.store %k, %m[%zero] : memref<3xi32>
  %new = tensor.insert %old into %d[%zero] : tensor<3xi32>
  return %twice, %old, %new : tensor<?xi32>, i32, tensor<3xi32>
}"""
MIXED_OPTIONS = {"sizes": {"arg0_dim0": (1, 6)}, "donate": 3}


def mixed_inputs():
    return [np.array(each, np.int32) for each in ([1, 2, 3, 4], 9, [5, 6, 7], [0, 1, 2], range(5))]


def test_temporaries_reuse_the_argument_and_the_result():
    program = insitu.compile(CHAIN, io_in_arena=True, check=True, threads=1)
    x = np.arange(1024, dtype=np.float32)
    assert_same(program(x), [x[::-1]])
    assert x[0] == 0 and program.arena_bytes == 2 * x.nbytes
    assert {buffer.kind for buffer in program.report.buffers} >= {"io"}


@pytest.mark.parametrize(("kind", "seed"), [("control", 1), ("networks", 1), ("layers", 0)])
def test_random_programs(kind, seed):
    text, inputs, *known = GENERATORS[kind](seed)
    program = insitu.compile(text, io_in_arena=True, check=True)
    assert_same(program(*inputs), known[0] if known else reference(text, inputs), text)


def test_every_kind_of_argument_from_python():
    inputs = mixed_inputs()
    results = insitu.compile(MIXED, io_in_arena=True, check=True, **MIXED_OPTIONS)(*inputs)
    assert_same(results, reference(MIXED, mixed_inputs()))
    assert inputs[2].tolist() == [9, 6, 7] and results[2] is inputs[3]


def test_every_kind_of_argument_from_c(tmp_path):
    require("cc")
    insitu.compile(MIXED, **MIXED_OPTIONS).save(tmp_path / "net.so", io_in_arena=True)
    header = (tmp_path / "net.h").read_text()
    assert "int32_t net(\n    int64_t arg0_dim0,\n    void *arena);" in header
    macros = {name: int(n) for name, n in re.findall(r"#define NET_(\w+) (\d+)", header)}
    arena = aligned_bytes(macros["ARENA_BYTES"])

    def place(name, count):
        return arena[macros[f"{name}_OFFSET"] :][: 4 * count].view(np.int32)

    for position, given in enumerate(mixed_inputs()):
        place(f"ARG{position}", given.size)[:] = given
    net = ctypes.CDLL(tmp_path / "net.so").net
    assert net(ctypes.c_int64(4), ctypes.c_void_p(arena.ctypes.data)) == 0
    found = place("RESULT0", 4), place("RESULT1", 1), place("RESULT2", 3), place("ARG2", 3)
    assert [each.tolist() for each in found] == [[2, 4, 6, 8], [5], [5, 1, 2], [9, 6, 7]]
    assert net(ctypes.c_int64(7), ctypes.c_void_p(arena.ctypes.data)) != 0


@pytest.mark.parametrize(
    ("text", "why"),
    [
        (MIXED, "an open size has no bound"),
        ("func.func @main(%x: f32) { call @main(%x) : (f32) -> () return }", "calls the entry"),
        ("func.func @main(%m: memref<4xf32, strided<[2]>>) { return }", "not dense"),
        (
            """func.func @main(%n: index, %x: f32) -> tensor<?xf32> {
              %r = tensor.splat %x[%n] : tensor<?xf32>
              return %r : tensor<?xf32>
            }""",
            "its shape depends on data",
        ),
    ],
)
def test_what_has_no_fixed_place_is_refused(text, why):
    with pytest.raises(insitu.CompileError, match=f"cannot lie in the arena: .*{why}"):
        insitu.compile(text, io_in_arena=True)
