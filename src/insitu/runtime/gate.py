"""The fast path of a call: native code that checks NumPy arrays, and calls an entry point.

Doing that in Python takes longer than a product of two 64x64 matrices. The function reads the
fields of arrays that NumPy's own C macros read, which are part of its stable ABI.
"""

from __future__ import annotations

import ctypes
import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import targets
from ..backend.codegen.emitter import NULL, Emitter
from ..backend.codegen.output import STACK_WORD
from ..backend.codegen.values import Reg, Term
from ..backend.objects.optimize import object_of_text
from .jit import Executable, load_for_good
from .libraries import function_address
from .stack import stack_floor

DECLINED = 1 << 32  # No status of an entry, which has 32 bits.

_HEAD = object.__basicsize__
_DENSE_AND_ALIGNED = 0x0001 | 0x0100
_WRITEABLE = 0x0400
_FASTCALL = 0x0080
_SYMBOL = "insitu.gate"
_PYTHON_FUNCTIONS = {  # With their results and parameters.
    "PyBytes_AsString": ("ptr", "ptr"),
    "PyEval_SaveThread": ("ptr", ""),
    "PyEval_RestoreThread": ("void", "ptr"),
    "PyLong_AsLongLong": ("i64", "ptr"),
    "PyLong_FromLongLong": ("ptr", "i64"),
}
# The types and the byte offsets of the fields that are read of an array, and then of its dtype.
_TYPE, _DATA, _RANK = ("ptr", _HEAD - 8), ("i64", _HEAD), ("i32", _HEAD + 8)
_SHAPE, _DTYPE, _FLAGS = ("ptr", _HEAD + 16), ("ptr", _HEAD + 40), ("i32", _HEAD + 48)
_SCALAR_TYPE, _BYTE_ORDER = ("ptr", _HEAD), ("i8", _HEAD + 10)
# The words that `gate` packs: a header, and then a row for each slot.
_NDARRAY, _ENTRY, _RELEASE, _COUNT, _WORDS, _TEMPLATE, _ARENA_WORD, _FLOORS = range(8)
_WANTED_DTYPE, _WANTED_FLAGS, _WANTED_RANK, _WANTED_SHAPE, _BYTES, _WRITES, _WORD, _DONOR = range(8)
_ROW_BYTES = 64

_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object
)(("PyCFunction_NewEx", ctypes.pythonapi))


class _Writer(Emitter):
    """Writes `gate(table, objects, count)`. The objects are the arena, an array for each slot,
    and the floor of this thread's stack if the entry checks that."""

    def text(self) -> str:
        packed, self.objects, given = self.fresh("ptr"), self.fresh("ptr"), self.fresh("i64")
        table = self.table = self.call("ptr", 0, "PyBytes_AsString", packed)
        self.answer = self.join([("i64", 0)])
        count, words, floors = (self.load_word(table, word) for word in (_COUNT, _WORDS, _FLOORS))
        frame = self.emit("ptr", 0, f"alloca i64, {words}, align 16")
        template, size = self.load_word(table, _TEMPLATE, "ptr"), self.multiply(words, 8)
        self.do(f"call void @llvm.memcpy({frame}, {template}, {size}, i1 false)")
        self.require(self.test("eq", given, self.add(self.add(count, floors), 1)))
        with self.counting(count) as position:
            self.take_array(position, frame)
        with self.only_if(self.compare("ne", floors, 0)):
            floor = self.call("i64", 0, "PyLong_AsLongLong", self.object(count))
            self.store_words(frame, [floor], STACK_WORD)
        arena = self.field(self.object(-1), _DATA)
        self.store_words(self.word_address(frame, self.load_word(table, _ARENA_WORD)), [arena])
        self.jump(self.answer, [self.run(frame)])
        self.do(f"ret {self.call('ptr', 0, 'PyLong_FromLongLong', *self.enter(self.answer))}")
        return self.definition(f"ptr @{_SYMBOL}({packed}, {self.objects}, {given}) nounwind")

    def require(self, condition: Reg) -> None:
        self.go_on_if(condition, self.answer, [self.as_reg(DECLINED)])

    def field(self, pointer: Reg, field: tuple[str, int]) -> Reg:
        return self.load_word(self.advance(pointer, field[1], 1), 0, field[0])

    def object(self, position: Term) -> Reg:
        return self.load_word(self.word_address(self.objects, position), 1, "ptr")

    def slot(self, position: Term, word: int, element: str = "i64") -> Reg:
        row = self.advance(self.table, self.add(position, 1), _ROW_BYTES)
        return self.load_word(row, word, element)

    def take_array(self, position: Term, frame: Reg) -> None:
        array, donor = self.object(position), self.slot(position, _DONOR)
        with self.only_if(self.compare("sge", donor, 0)):
            self.require(self.compare("eq", array, self.object(donor)))
        with self.only_if(self.compare("slt", donor, 0)):
            self.check_type(array, position)
            low, high = self.span(position)
            self.store_words(self.word_address(frame, self.slot(position, _WORD)), [low])
            with self.counting(position) as earlier:
                other_low, other_high = self.span(earlier)
                writes = self.binary("or", *(self.slot(i, _WRITES) for i in (position, earlier)))
                below = self.compare("ult", low, other_high)
                overlaps = self.both(below, self.compare("ult", other_low, high))
                clashes = self.both(self.compare("ne", writes, 0), overlaps)
                self.require(self.binary("xor", clashes, 1))

    def span(self, position: Term) -> tuple[Reg, Reg]:
        low = self.field(self.object(position), _DATA)
        return low, self.binary("add", low, self.slot(position, _BYTES))

    def check_type(self, array: Reg, position: Term) -> None:
        ndarray = self.load_word(self.table, _NDARRAY, "ptr")
        self.require(self.compare("eq", self.field(array, _TYPE), ndarray))
        dtypes = self.field(array, _DTYPE), self.slot(position, _WANTED_DTYPE, "ptr")
        for field in (_SCALAR_TYPE, _BYTE_ORDER):
            self.require(self.compare("eq", *(self.field(dtype, field) for dtype in dtypes)))
        flags, rank = (self.cast("zext", self.field(array, f), "i64") for f in (_FLAGS, _RANK))
        wanted = self.slot(position, _WANTED_FLAGS)
        self.require(self.compare("eq", self.binary("and", flags, wanted), wanted))
        self.require(self.compare("eq", rank, self.slot(position, _WANTED_RANK)))
        shapes = self.field(array, _SHAPE), self.slot(position, _WANTED_SHAPE, "ptr")
        with self.counting(rank) as axis:
            have, want = (self.load_word(self.word_address(shape, axis)) for shape in shapes)
            self.require(self.compare("eq", have, want))

    def run(self, frame: Reg) -> Reg:
        """Without the interpreter's lock."""
        entry, release = (self.load_word(self.table, word, "ptr") for word in (_ENTRY, _RELEASE))
        thread = self.call("ptr", 0, "PyEval_SaveThread")
        status = self.emit("i32", 0, f"call i32 {entry.name}({frame})")
        with self.only_if(self.compare("ne", release, NULL)):
            self.do(f"call void {release.name}({frame})")
        self.do(f"call void @PyEval_RestoreThread({thread})")
        return self.cast("sext", status, "i64")


class Slot(NamedTuple):
    """An array that the gate expects. One that is written may overlap no other."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_written: bool = False
    word: int = 0  # Of the frame, for its address.
    donor: int = -1  # An earlier slot, whose very object this has to be.


class _Method(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("documentation", ctypes.c_char_p),
    )


@functools.cache
def _method() -> _Method:
    host = targets.host()
    imports = {
        name: function_address(getattr(ctypes.pythonapi, name)) for name in _PYTHON_FUNCTIONS
    }
    parts = [f"declare {out} @{name}({taken})" for name, (out, taken) in _PYTHON_FUNCTIONS.items()]
    text = "\n".join([*parts, _Writer(host).text()])
    (address,) = load_for_good(object_of_text(text, host, 1), imports, [_SYMBOL])
    method = _Method(b"gate", address, _FASTCALL, None)
    # Functions made from it may be called, or collected, while the interpreter shuts down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(method))
    return method


def _words(numbers: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * len(numbers))(*numbers)


def gate(
    executable: Executable, entry: int, slots: Sequence[Slot], frame: Sequence[int], arena_word: int
) -> Callable[..., int]:
    """A function of the arena and of an array for each slot, which gives the entry's status, or
    `DECLINED`. `frame` has the words that are no addresses."""
    code, release = map(function_address, (executable.entries[entry], executable.release_all))
    template, shapes = _words(frame), [_words(slot.shape) for slot in slots]
    words = [id(np.ndarray), code, release, len(slots), len(frame)]
    words += [ctypes.addressof(template), arena_word, executable.checks_stack]
    for (dtype, shape, is_written, word, donor), sizes in zip(slots, shapes):
        flags = _DENSE_AND_ALIGNED | _WRITEABLE * is_written
        size = math.prod(shape) * dtype.itemsize if donor < 0 else 0
        words += [id(dtype), flags, len(shape), ctypes.addressof(sizes)]
        words += [size, is_written, word, donor]
    table, kept = struct.pack(f"{len(words)}q", *words), (template, shapes, tuple(slots))
    # The function holds on to its "module", and so to all that the table points to.
    function: Callable[..., int] = _new_function(ctypes.addressof(_method()), table, kept)

    def guarded(*objects: object) -> int:
        floors = [stack_floor()] if executable.checks_stack else []
        with executable.call_lock:
            return function(*objects, *floors)

    return guarded if executable.checks_stack or executable.writes_globals else function
