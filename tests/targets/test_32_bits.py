"""A 32-bit machine that only these tests describe: indices and pointers take the target's width."""

import subprocess

import numpy as np
import pytest
from soak import GENERATORS
from support.differential import assert_same, reference
from support.native import program_of
from support.tools import require

import insitu
from insitu.backend import standalone
from insitu.backend.objects.optimize import object_of_text
from insitu.ir import IndexType
from insitu.pipeline import stages
from insitu.pipeline.settings import Options
from insitu.runtime import qemu
from insitu.syntax import parse_module
from insitu.targets import Target
from insitu.targets.architectures import ARCHITECTURES, Architecture

ARM = Architecture(
    "arm",
    32,
    "armhf",
    "ld-linux-armhf.so.3",
    lambda features, bits: "cortex-a15",
    system="linux-gnueabihf",
    support_libraries=("libgcc_s.so.1",),
)
TARGET = Target("armv7", "arm-unknown-linux-gnueabihf", "cortex-a15", "", 128, 16)


@pytest.fixture(autouse=True)
def _described(monkeypatch):
    require("qemu-arm")
    monkeypatch.setitem(ARCHITECTURES, "arm", ARM)


def lower(text, **settings):
    return stages.lower(parse_module(text), Options(TARGET, **settings))


def compiled(text, **settings):
    return program_of(lower(text, **settings), Options(TARGET, **settings))


def check(text, inputs, expected=None, **settings):
    """The interpreter's indices have 64 bits, and the program's 32."""
    program, expected = compiled(text, **settings), expected or reference(text, inputs)

    def narrowed(arrays, types):
        return [
            np.asarray(array, np.int32 if isinstance(type.element, IndexType) else None)
            for array, type in zip(arrays, types, strict=True)
        ]

    results = program(*narrowed(inputs, program.signature.inputs))
    assert_same(results, narrowed(expected, program.signature.results), text)
    return program


def test_state_holds_narrow_indices():
    program = compiled("""
    ml_program.global private mutable @g(dense<[-1, 2, 3]> : tensor<3xindex>) : tensor<3xindex>
    func.func @main() -> tensor<3xindex> {
      %old = ml_program.global_load @g : tensor<3xindex>
      %new = arith.addi %old, %old : tensor<3xindex>
      ml_program.global_store @g = %new : tensor<3xindex>
      return %new : tensor<3xindex>
    }""")
    assert [program()[0].tolist() for _ in range(2)] == [[-2, 4, 6], [-4, 8, 12]]


@pytest.mark.parametrize(
    ("kind", "seed"),
    [(kind, seed) for kind in GENERATORS for seed in range(16 if kind == "control" else 4)],
)
def test_random_programs(kind, seed):
    text, inputs, *known = GENERATORS[kind](seed)
    check(text, inputs, known[0] if known else None, check=seed % 2 == 1)


INDICES = """
func.func @main(%order: tensor<600xindex>, %shift: index) -> (tensor<600xindex>, index) {
  %table = arith.constant dense<[5, -7, 11]> : tensor<3xindex>
  %three = arith.constant 3 : index
  %shifted = tensor.generate {
  ^bb0(%i: index):
    %at = arith.remui %i, %three : index
    %entry = tensor.extract %table[%at] : tensor<3xindex>
    %sum = arith.addi %entry, %shift : index
    tensor.yield %sum : index
  } : tensor<600xindex>
  %gathered = tensor.generate {
  ^bb0(%i: index):
    %at = tensor.extract %order[%i] : tensor<600xindex>
    %entry = tensor.extract %shifted[%at] : tensor<600xindex>
    tensor.yield %entry : index
  } : tensor<600xindex>
  %last = tensor.extract %shifted[%shift] : tensor<600xindex>
  return %gathered, %last : tensor<600xindex>, index
}"""


def test_an_index_in_memory_takes_four_bytes():
    order = np.random.default_rng(0).permutation(600)
    program = check(INDICES, [order, np.int64(2)], check=True)
    with pytest.raises(insitu.ExecutionError, match="out of bounds"):
        program(np.full(600, -1, np.int32), 2)


def test_the_arena_is_planned_with_those_sizes():
    text = """func.func @main(%at: index) -> index {
      %m = memref.alloc() : memref<1024xindex>
      affine.for %i = 0 to 1024 { affine.store %i, %m[%i] : memref<1024xindex> }
      %r = memref.load %m[%at] : memref<1024xindex>
      return %r : index
    }"""
    assert check(text, [np.int64(1023)], check=True).arena_bytes == 4 * 1024


def test_a_loop_for_threads():
    """The emulator runs its task on one thread. An object gets the pool."""
    text = """func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
      %r = arith.mulf %x, %x : tensor<?xf32>
      return %r : tensor<?xf32>
    }"""
    assert "@insitu_parallel" in check(text, [np.arange(99, dtype=np.float32)], threads=2).llvm_ir
    assert b"pthread_create" in standalone.build(lower(text, threads=2), "-", "net", "obj")["-"]


def test_the_heap_the_stack_and_printing(capsys):
    text = """
    func.func @down(%n: index) -> index {
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %done = arith.cmpi eq, %n, %zero : index
      %r = scf.if %done -> index {
        scf.yield %zero : index
      } else {
        %less = arith.subi %n, %one : index
        %below = func.call @down(%less) : (index) -> index
        %sum = arith.addi %below, %n : index
        scf.yield %sum : index
      }
      return %r : index
    }
    func.func @main(%n: index) -> tensor<?xindex> {
      %count = func.call @down(%n) : (index) -> index
      %width = index.sizeof
      vector.print %width : index
      %r = tensor.splat %n[%count] : tensor<?xindex>
      return %r : tensor<?xindex>
    }"""
    program = compiled(text)
    assert_same(program(4), [np.full(10, 4, np.int32)])
    assert capsys.readouterr().out == "32\n"
    with pytest.raises(insitu.ExecutionError, match="too deep for the stack"):
        program(-1)
    with pytest.raises(insitu.ExecutionError, match="negative or too large"):
        program(50_000)


def test_what_does_not_fit_an_index_is_an_error():
    text = """func.func @main(%x: i64) -> index {
      %i = arith.index_cast %x : i64 to index
      %c = arith.constant NUMBER : index
      %r = arith.addi %i, %c : index
      return %r : index
    }"""
    program = compiled(text.replace("NUMBER", "3"))
    assert program(-5) == [-2]
    with pytest.raises(insitu.ExecutionError, match="does not fit an index of 32 bits"):
        program(1 << 32)
    with pytest.raises(insitu.CompileError, match="an index has 32 bits on this target"):
        compiled(text.replace("NUMBER", str(1 << 31)))


# Stands for a C program, since no C compiler for this machine is installed.
CALLER = """
declare i32 @net(ptr, i32, ptr, ptr)
declare i32 @net_arena_bytes(i32)
declare i32 @net_result0_shape(i32, ptr)
declare i32 @write(i32, ptr, i32)
declare void @_exit(i32)
@input = constant [3 x i32] [i32 1, i32 -2, i32 3]
@answer = global [8 x i32] zeroinitializer
@arena = global [1024 x i8] zeroinitializer, align 64
define void @_start() nounwind {
  %status = call i32 @net(ptr @input, i32 3, ptr @answer, ptr @arena)
  store i32 %status, ptr getelementptr (i32, ptr @answer, i32 3)
  %bytes = call i32 @net_result0_shape(i32 3, ptr getelementptr (i32, ptr @answer, i32 4))
  store i32 %bytes, ptr getelementptr (i32, ptr @answer, i32 5)
  %huge = call i32 @net_result0_shape(i32 1073741824, ptr @arena)
  store i32 %huge, ptr getelementptr (i32, ptr @answer, i32 6)
  %overlaps = call i32 @net(ptr @answer, i32 3, ptr @answer, ptr @arena)
  store i32 %overlaps, ptr getelementptr (i32, ptr @answer, i32 7)
  call i32 @write(i32 1, ptr @answer, i32 32)
  call void @_exit(i32 0)
  unreachable
}"""


def test_the_c_interface(tmp_path):
    text = """func.func @main(%x: tensor<?xindex>) -> tensor<?xindex> {
      %r = arith.addi %x, %x : tensor<?xindex>
      return %r : tensor<?xindex>
    }"""
    objects = [tmp_path / "net.o", tmp_path / "caller.o"]
    standalone.write_all(standalone.build(lower(text), str(objects[0]), "net", "obj"))
    header = (tmp_path / "net.h").read_text()
    assert "const int32_t *arg0,\n    int32_t arg0_dim0," in header
    assert "int64_t" not in header
    objects[1].write_bytes(object_of_text(CALLER, TARGET))
    qemu.link(TARGET, objects, tmp_path / "program")
    command = [require("qemu-arm"), "-cpu", "cortex-a15", tmp_path / "program"]
    *answer, overlaps = np.frombuffer(subprocess.check_output(command), np.int32)
    assert answer == [2, -4, 6, 0, 3, 12, -1]
    assert overlaps > 0
