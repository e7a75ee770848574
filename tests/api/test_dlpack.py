"""Arrays of other libraries: each is read rightly, and is either written in place or refused."""

import ctypes
import gc
import weakref

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from support.tools import require_module

import insitu

DOUBLE = """func.func @main(%a: tensor<2xf32>) -> tensor<2xf32> {
  %r = arith.addf %a, %a : tensor<2xf32>
  return %r : tensor<2xf32>
}"""
STORE = """func.func @main(%m: memref<2xf32>) {
  %i = arith.constant 1 : index
  %x = arith.constant 9.0 : f32
  memref.store %x, %m[%i] : memref<2xf32>
  return
}"""
STORE_ONE = """func.func @main(%m: memref<f32>) {
  %x = arith.constant 9.0 : f32
  memref.store %x, %m[] : memref<f32>
  return
}"""
CPU, CUDA, PINNED = 1, 2, 3
READ_ONLY, IS_COPIED = 1, 2


class Tensor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p), ("device", ctypes.c_int32 * 2), ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16),
        ("shape", ctypes.c_void_p), ("strides", ctypes.c_void_p), ("byte_offset", ctypes.c_uint64),
    ]  # fmt: skip


class Versioned(ctypes.Structure):
    _fields_ = [
        ("version", ctypes.c_uint32 * 2), ("manager", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64), ("tensor", Tensor),
    ]  # fmt: skip


class Unversioned(ctypes.Structure):
    _fields_ = [("tensor", Tensor), ("manager", ctypes.c_void_p * 2)]


new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)  # fmt: skip


class Mock:
    """Exports [1, 2] as f32, from an offset and without strides."""

    def __init__(self, device=CPU, flags=0, major=1, can_copy=True, code=2):
        self.values, self.shape = np.float32([0, 1, 2]), np.int64([2])
        self.device, self.flags, self.major, self.can_copy, self.code = device, flags, major, can_copy, code  # fmt: skip

    def __dlpack_device__(self):
        return self.device, 0

    def __dlpack__(self, max_version=None, dl_device=None):
        moves = dl_device is not None and dl_device[0] != self.device
        if moves and not self.can_copy:
            raise BufferError("no way to the CPU")
        self.given = self.values.copy() if moves or self.flags & IS_COPIED else self.values
        device = dl_device or (self.device, 0)
        tensor = Tensor(self.given.ctypes.data, device, 1, self.code, 32, 1, self.shape.ctypes.data, None, 4)  # fmt: skip
        if not self.major:
            self.managed = Unversioned(tensor)
            return new_capsule(ctypes.addressof(self.managed), b"dltensor", None)
        self.managed = Versioned((self.major, 0), (None, None), self.flags, tensor)
        return new_capsule(ctypes.addressof(self.managed), b"dltensor_versioned", None)


class OnlyThroughArray(Mock):
    def __array__(self, dtype=None, copy=None):
        return self.values[1:].copy()


class OldNumPy:
    """Exports as NumPy 2.0 does."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class Wrapped:
    """Is known only by its DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def tensor(*arguments, **options):
    return require_module("torch").tensor(*arguments, **options)


def ones():
    return np.ones(2, np.float32)


@pytest.fixture(scope="module")
def programs():
    return insitu.compile(DOUBLE), insitu.compile(DOUBLE, donate=0), insitu.compile(STORE)


@pytest.mark.parametrize(
    "make",
    [Mock, lambda: Mock(PINNED), lambda: OldNumPy(np.float32([1, 2])), lambda: tensor([1.0, 2.0])],
)
def test_what_is_written_in_place(programs, make):
    double, donating, store = programs
    given = make()
    assert double(given)[0].tolist() == [2, 4]
    donating(given)
    donating(given, out=[given])
    store(given)
    assert double(given)[0].tolist() == [8, 18]
    double(ones(), out=[given])
    assert double(given)[0].tolist() == [4, 4]


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: Mock(CUDA), "not on the CPU"),
        (lambda: Mock(flags=IS_COPIED), "gave a copy"),
        (lambda: Mock(flags=READ_ONLY), "gave it as read-only"),
        (lambda: Mock(major=0), "older than 1.0"),
        (lambda: OnlyThroughArray(CUDA, can_copy=False), "cannot be shared"),
        (lambda: tensor([5 - 1j, 6 - 2j]).conj().imag, "negated"),
        (lambda: tensor([1.0, 2.0], requires_grad=True), "requires grad"),
        (lambda: tensor([5 - 1j, 6 - 2j], requires_grad=True).conj().imag, "negated"),
        (lambda: require_module("jax").numpy.float32([1, 2]), "JAX array never changes"),
        (lambda: OldNumPy(require_module("jax").numpy.float32([1, 2])), "older than 1.0"),
    ],
)
def test_what_is_read_but_never_written(programs, make, why):
    double, donating, store = programs
    given = make()
    for call in (lambda: double(ones(), out=[given]), lambda: donating(given), lambda: store(given)):  # fmt: skip
        with pytest.raises(insitu.InputError, match=f"is read-only.*{why}"):
            call()
    assert double(given)[0].tolist() == [2, 4]


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: Mock(CUDA, can_copy=False), "not on the CPU"),
        (lambda: Mock(major=2), "DLPack 2"),
        (lambda: Mock(code=3), "dtype .* is not supported"),
        (lambda: tensor([1.0, 2.0]).to("meta"), "meta"),
        (lambda: tensor([1.0, 2.0]).to_sparse(), "layout"),
        (lambda: require_module("torch")._efficientzerotensor(4)[2:], ""),
    ],
)
def test_what_cannot_be_read(programs, make, why):
    with pytest.raises(insitu.InputError, match=f"argument 0 cannot be read.*{why}"):
        programs[0](make())


def test_the_quick_way_writes_to_no_copy_of_a_scalar():
    store, plain = insitu.compile(STORE_ONE), tensor(1.0)
    store(plain)
    assert plain.item() == 9
    with pytest.raises(insitu.InputError, match="negated"):
        store(tensor(1j).conj().imag)


@pytest.mark.parametrize("element, dtype", [("f32", "float32"), ("bf16", "bfloat16")])
def test_autograd_learns_that_what_it_saved_was_overwritten(element, dtype):
    torch = require_module("torch")
    saved = torch.ones(2, dtype=getattr(torch, dtype))
    loss = (torch.ones_like(saved, requires_grad=True) * saved).sum()
    insitu.compile(DOUBLE.replace("f32", element))(saved.clone(), out=[saved])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_conjugated_tensor():
    program = insitu.compile(DOUBLE.replace("f32", "complex<f32>").replace("  %r = ", "//").replace("%r", "%a"))  # fmt: skip
    given = tensor([1 + 2j, 3 + 4j]).conj()
    assert program(given)[0].tolist() == [1 - 2j, 3 - 4j]
    with pytest.raises(insitu.InputError, match="conjugated"):
        program(np.ones(2, np.complex64), out=[given])


@pytest.mark.parametrize(
    ("name", "element"),
    [
        ("bfloat16", "bf16"), ("float16", "f16"), ("float8_e4m3fn", "f8E4M3FN"),
        ("float8_e5m2", "f8E5M2"), ("float8_e4m3fnuz", "f8E4M3FNUZ"),
        ("float8_e5m2fnuz", "f8E5M2FNUZ"), ("float8_e8m0fnu", "f8E8M0FNU"),
    ],
)  # fmt: skip
@pytest.mark.parametrize("wrap", [lambda given: given, Wrapped])
def test_narrow_floats_are_not_copied(name, element, wrap):
    given = tensor([1.0, 4.0]).to(getattr(require_module("torch"), name))
    out, text = given.clone(), DOUBLE.replace("f32", element)
    (result,) = insitu.compile(text)(wrap(given), out=[wrap(out)])
    assert (result.ctypes.data, result.dtype) == (out.data_ptr(), getattr(ml_dtypes, name, name))
    insitu.compile(text, donate=0)(wrap(given))
    assert out.float().tolist() == given.float().tolist() == [2, 8]


def test_strided_and_empty_tensors():
    program = insitu.compile(DOUBLE.replace("2x", "?x?x"))
    grid = tensor(np.arange(12, dtype=np.float32).reshape(3, 4))
    for given in (grid.T, grid[1:, 1::2], grid[:1].expand(3, 4), grid[:0], grid.new_empty(0, 2)):
        for passed in (given, Wrapped(given)):
            np.testing.assert_array_equal(program(passed)[0], (2 * given).numpy(), strict=True)


def test_an_array_that_overlaps_itself_takes_no_results():
    program, memory = insitu.compile(DOUBLE.replace("2x", "3x2x"), donate=0), np.ones(8, np.float32)
    for strides in ((0, 4), (4, 4), (8, 16)):
        with pytest.raises(insitu.InputError, match="argument 0 overlaps itself"):
            program(as_strided(np.ones(9, np.float32), (3, 2), strides))
    program(as_strided(memory, (3, 2), (8, 12)))  # Interleaved, but apart.
    assert memory.tolist() == [2, 1, 2, 2, 2, 2, 1, 2]


def test_a_result_holds_its_memory_and_then_lets_go(programs):
    array = ones()
    alive, (result,) = weakref.ref(array), programs[1](OldNumPy(array))
    del array
    gc.collect()
    assert alive() is not None and result.tolist() == [2, 2]
    del result
    assert alive() is None
