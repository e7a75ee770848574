"""After its first call, a program checks plain arrays in native code. It has to decline all else."""

import pickle
import sys

import numpy as np
import pytest

import insitu

TEXT = """
func.func @main(%a: T, %k: i32, %b: T) -> (i32, T, T) {
  %zero = arith.constant 0 : i32
  %valid = arith.cmpi sge, %k, %zero : i32
  cf.assert %valid, "k is negative"
  %sum = arith.addi %a, %b : T
  %product = arith.muli %a, %b : T
  %twice = arith.addi %k, %k : i32
  return %twice, %sum, %product : i32, T, T
}"""
A = np.arange(6, dtype=np.int32).reshape(2, 3)


def results():
    return [np.zeros((), np.int32), np.zeros_like(A), np.zeros_like(A)]


def warmed(shape, **options):
    program = insitu.compile(TEXT.replace("T", f"tensor<{shape}xi32>"), **options)
    program(A.copy(), 1, A)
    return program


@pytest.fixture(scope="module", params=["2x3", "?x?"])
def program(request):
    return warmed(request.param)


def test_plain_arrays_skip_the_full_checks(program, monkeypatch):
    monkeypatch.setattr(program, "_call_carefully", None)
    b, out = pickle.loads(pickle.dumps(A + 1)), results()
    counts = list(map(sys.getrefcount, [b, *out]))
    for given in (None, out, tuple(out)):
        assert [r.tolist() for r in program(A, 4, b, out=given)] == [
            8,
            (2 * A + 1).tolist(),
            (A * (A + 1)).tolist(),
        ]
    del given
    assert list(map(sys.getrefcount, [b, *out])) == counts
    with pytest.raises(insitu.ExecutionError, match="k is negative"):
        program(A, -1, A)


def misaligned(array):
    shifted = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    shifted[...] = array
    return shifted


@pytest.mark.parametrize(
    "laid_out", [np.asfortranarray, misaligned, lambda a: a.astype(">i4"), np.ma.array]
)
def test_other_layouts_are_read_rightly(program, laid_out):
    np.testing.assert_array_equal(program(A, 0, laid_out(A + 1))[2], A * (A + 1))


@pytest.mark.parametrize("b", [A.astype(np.float32), A.view(np.uint32), A.ravel(), A[None], "text"])
def test_wrong_arguments_are_refused(program, b):
    with pytest.raises(insitu.InputError, match="argument 2"):
        program(A, 0, b)


def test_wrong_results_are_refused(program):
    memory, frozen = np.zeros(11, np.int32), np.zeros_like(A)
    frozen.flags.writeable = False
    low, high = memory[:6].reshape(2, 3), memory[5:].reshape(2, 3)
    for b, first, second in [
        (A, low, high),
        (A, high, low),
        (low, high, A.copy()),
        (A, low, frozen),
        (A, low, A.T.copy()),
        (A, low, None),
    ]:
        with pytest.raises(insitu.InputError):
            program(A, 0, b, out=[results()[0], first, second])
    assert not memory.any()


@pytest.mark.parametrize("shape", ["2x3", "?x?"])
def test_a_donated_argument(shape):
    program, a = warmed(shape, donate=[0]), A.copy()
    found = program(a, 0, A + 1)
    assert any(result is a for result in found)
    np.testing.assert_array_equal(found[1:], [2 * A + 1, A * (A + 1)])
    with pytest.raises(insitu.InputError, match="donated"):
        program(a, 0, A, out=results())
    with pytest.raises(insitu.InputError, match="overlap"):
        program(a, 0, a)
