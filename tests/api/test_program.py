"""`insitu.compile` and calling what it gives."""

import gc
import math
import re
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import insitu

SUM_AND_PRODUCT = """
func.func @main(%a: tensor<4x4xf32>, %b: tensor<4x4xf32>) -> (tensor<4x4xf32>, tensor<4x4xf32>) {
  %sum = arith.addf %a, %b : tensor<4x4xf32>
  %product = linalg.matmul ins(%b, %b : tensor<4x4xf32>, tensor<4x4xf32>) outs(%b : tensor<4x4xf32>) -> tensor<4x4xf32>
  return %sum, %product : tensor<4x4xf32>, tensor<4x4xf32>
}"""


def matrix(start=0):
    return np.arange(start, start + 16, dtype=np.float32).reshape(4, 4)


def read_only(array):
    array.flags.writeable = False
    return array


def misaligned(array):
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class Foreign:
    """An array of some other library."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.fixture(scope="module")
def program():
    return insitu.compile(SUM_AND_PRODUCT)


@pytest.mark.parametrize(
    "given",
    [np.copy, np.asfortranarray, read_only, misaligned, Foreign, lambda a: np.repeat(a, 2, 1)[:, ::2]],
)  # fmt: skip
def test_arguments_may_lie_anyhow_and_stay_as_they_are(program, given):
    a, b = matrix(), matrix(3)
    total, product = program(given(a), given(b))
    np.testing.assert_array_equal(total, a + b)
    np.testing.assert_array_equal(product, b @ b + b)
    np.testing.assert_array_equal([a, b], [matrix(), matrix(3)])


def test_out_is_written_and_returned(program):
    a, out = matrix(), [matrix(), matrix()]
    results = program(a, a, out=[out[0], Foreign(out[1])])
    assert results[0] is out[0]
    np.testing.assert_array_equal(out, [2 * a, a @ a + a])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a, o: ([a], o), "takes 2 arguments, but got 1"),
        (lambda a, o: ([a, a[:2]], o), r"argument 1 has shape \(2, 4\)"),
        (lambda a, o: ([a.astype("f8"), a], o), "argument 0 has dtype float64"),
        (lambda a, o: ([a, a.astype(">f8")], o), "argument 1 has dtype >f8"),
        (lambda a, o: ([a, a.tolist()], o), "argument 1 must be a NumPy or DLPack array"),
        (lambda a, o: ([a, a], o[:1]), "2 arrays in out, but got 1"),
        (lambda a, o: ([a, a], o[0]), "out must be a list"),
        (lambda a, o: ([a, a], [o[0], None]), r"out\[1\] must be an array"),
        (lambda a, o: ([a, a], [o[0], o[1].ravel()]), r"out\[1\] has shape"),
        (lambda a, o: ([a, a], [o[0], o[1].view("i4")]), r"out\[1\] has dtype"),
        (lambda a, o: ([a, a], [o[0], read_only(o[1])]), r"out\[1\] is read-only"),
        (lambda a, o: ([a, a], [o[0], o[1].T]), r"out\[1\] is not contiguous"),
        (lambda a, o: ([a, a], [o[0], misaligned(o[1])]), r"out\[1\] is not aligned"),
        (lambda a, o: ([a, a], [o[0], o[0]]), r"out\[1\] overlaps out\[0\]"),
        (lambda a, o: ([a, o[1]], o), r"out\[1\] overlaps argument 1"),
        (lambda a, o: ([o[0][::-1], a], o), r"out\[0\] overlaps argument 0"),
    ],
)
def test_a_wrong_call_writes_nothing(program, change, message):
    out = [matrix(), matrix()]
    arguments, given = change(matrix(1), out)
    with pytest.raises(insitu.InputError, match=message):
        program(*arguments, out=given)
    np.testing.assert_array_equal(out, [matrix(), matrix()])


def test_neighbours_may_touch_but_not_overlap(program):
    block = np.ones((12, 4), np.float32)
    program(block[:4], block[:4], out=[block[4:8], block[8:]])
    with pytest.raises(insitu.InputError, match="overlaps"):
        program(block[:4], block[:4], out=[block[3:7], block[8:]])


def test_donation():
    program, a, b = insitu.compile(SUM_AND_PRODUCT, donate=[0]), matrix(), matrix(1)
    assert program(a, b)[0] is a
    program(a, b, out=[a, matrix()])
    program(a.T, b)
    np.testing.assert_array_equal(a, matrix() + 2 * b + b.T)
    with pytest.raises(insitu.InputError, match=r"out\[0\] must be argument 0"):
        program(a, b, out=[matrix(), matrix()])
    with pytest.raises(insitu.InputError, match="argument 1 overlaps argument 0"):
        program(a, a)
    with pytest.raises(insitu.InputError, match="argument 0 is read-only"):
        program(read_only(a), b)


BUMP = """func.func @main(%a: memref<2xi32> {MARK}, %b: memref<2xi32>) -> i32 {
  %i = arith.constant 1 : index
  %five = arith.constant 5 : i32
  %six = arith.constant 6 : i32
  memref.store %five, %a[%i] : memref<2xi32>
  memref.store %six, %b[%i] : memref<2xi32>
  %r = memref.load %a[%i] : memref<2xi32>
  return %r : i32
}"""


def test_memrefs_are_written_and_may_alias_unless_marked():
    program, memory = insitu.compile(BUMP.replace("{MARK}", "")), np.zeros(4, np.int32)
    assert program(memory[:2], memory[:2])[0] == 6
    assert program(memory[::2], memory[1::2])[0] == 5
    assert memory.tolist() == [0, 6, 5, 6]
    with pytest.raises(insitu.InputError, match="overlaps"):
        insitu.compile(BUMP.replace("MARK", "llvm.noalias"))(memory[:2], memory[1:3])


def test_scalars():
    program = insitu.compile("""func.func @f(%a: f32, %b: i8, %c: i1, %d: bf16) -> (f32, i8, i1, bf16) {
      return %a, %b, %c, %d : f32, i8, i1, bf16
    }""")
    results = program(1.5, 255, True, 2)
    assert [r.dtype for r in results] == [np.float32, np.int8, bool, ml_dtypes.bfloat16]
    assert [r.item() for r in results] == [1.5, -1, True, 2.0]
    assert program(*results)[0] == program(np.float32(1.5), np.int8(0), False, 0.0)[0]
    for wrong in (256, 1.5, "1", np.int32(1)):
        with pytest.raises(insitu.InputError, match="argument 1"):
            program(0.0, wrong, True, 0.0)


def test_dynamic_shapes():
    program = insitu.compile("""func.func @main(%a: tensor<?x3xf32>) -> (tensor<?x3xf32>, tensor<?x3xf32>) {
      %r = arith.mulf %a, %a : tensor<?x3xf32>
      return %r, %a : tensor<?x3xf32>, tensor<?x3xf32>
    }""")
    for rows in (0, 1, 50):
        a = np.arange(3 * rows, dtype=np.float32).reshape(rows, 3)
        np.testing.assert_array_equal(program(a), [a * a, a])
    out = [np.zeros_like(a), np.zeros((2, 3), np.float32)]
    with pytest.raises(insitu.InputError, match=r"out\[1\] has shape \(2, 3\)"):
        program(a, out=out)
    assert not out[0].any()
    program(a, out=[out[0], np.zeros_like(a)])
    np.testing.assert_array_equal(out[0], a * a)


POWER = """func.func @main(%a: tensor<32x32xf32>) -> tensor<32x32xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 50 : index
  %zero = arith.constant dense<0.0> : tensor<32x32xf32>
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %a) -> tensor<32x32xf32> {
    %y = linalg.matmul ins(%x, %a : tensor<32x32xf32>, tensor<32x32xf32>) outs(%zero : tensor<32x32xf32>) -> tensor<32x32xf32>
    scf.yield %y : tensor<32x32xf32>
  }
  return %r : tensor<32x32xf32>
}"""


def test_a_loop_needs_no_allocator_and_threads_get_arenas_of_their_own():
    program = insitu.compile(POWER)
    assert program.arena_bytes > 0
    assert not re.search("alloc\\b|free", program.llvm_ir + program.assembly)

    def is_right(seed):
        a = np.eye(32, dtype=np.float32)[np.random.default_rng(seed).permutation(32)]
        return np.array_equal(program(a)[0], np.linalg.matrix_power(a, 51))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(200)))


def test_a_dropped_program_is_released_and_its_results_live_on():
    program = insitu.compile("""func.func @main() -> tensor<100xf32> {
      %c = arith.constant dense<2.0> : tensor<100xf32>
      return %c : tensor<100xf32>
    }""")
    (result,), code = program(), weakref.ref(program._machine)
    del program
    gc.collect()
    assert code() is None
    assert (result == 2).all()


def test_paths(tmp_path):
    path = tmp_path / "model.mlir"
    path.write_text(SUM_AND_PRODUCT.replace("addf", "addi"))
    for given in (path, str(path)):
        with pytest.raises(insitu.CompileError, match=r"model\.mlir:3:"):
            insitu.compile(given)
    with pytest.raises(insitu.InputError, match=r"cannot read 'absent\.mlir'"):
        insitu.compile("absent.mlir")


@pytest.mark.parametrize(
    "options", [{"threads": 0}, {"target": "vax"}, {"entry": "f"}, {"donate": [2]}, {"donate": "0"}]
)
def test_options_are_never_ignored(options):
    with pytest.raises(insitu.InputError):
        insitu.compile(SUM_AND_PRODUCT, **options)


def test_importing_the_package_loads_nothing_heavy():
    code = "import insitu, sys; assert not {'numpy', 'llvmlite', 'click'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_later_calls_with_known_dynamic_shapes_are_checked_like_the_first():
    program = insitu.compile("""
    func.func @main(%a: tensor<?x?xf32>, %k: i32, %b: tensor<?x?xf32>) -> (i32, tensor<?x?xf32>) {
      %r = arith.subf %a, %b : tensor<?x?xf32>
      return %k, %r : i32, tensor<?x?xf32>
    }""")
    for shape in [(2, 3), (3, 2), (2, 3), (3, 2), (0, 1), (0, 1)]:
        a, number = np.arange(math.prod(shape), dtype=np.float32).reshape(shape), np.int32(0)
        k, r = program(a, -5, 3 * a)
        assert k == -5 and np.array_equal(r, -2 * a)
        assert program(a, number, a[::-1], out=[k, r])[1] is r and k == 0
        assert np.array_equal(r, a - a[::-1])
    a, k = np.ones((2, 3), np.float32), np.zeros((), np.int32)
    for out in ([k, a], [k, np.ones((3, 2), np.float32)], [np.zeros((), np.int8), a.copy()]):
        with pytest.raises(insitu.InputError):
            program(a, 1, a, out=out)
    with pytest.raises(insitu.InputError, match="cannot hold"):
        program(a, 1 << 32, a)


def test_an_entry_cannot_take_a_function():
    with pytest.raises(insitu.CompileError, match="cannot take or return a function"):
        insitu.compile("func.func @main(%f: (i32) -> i32) {\n return\n}")
