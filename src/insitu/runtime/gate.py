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
from ..backend.codegen.output import STACK_WORD
from ..backend.objects.optimize import load, object_of_text
from .jit import Executable
from .libraries import function_address
from .stack import stack_floor

DECLINED = 1 << 32  # No status of an entry, which has 32 bits.

_HEAD = object.__basicsize__
_DENSE_AND_ALIGNED = 0x0001 | 0x0100
_WRITEABLE = 0x0400
_FASTCALL = 0x0080
_SYMBOL = "insitu.gate"
_PYTHON_FUNCTIONS = (
    "PyBytes_AsString",
    "PyEval_SaveThread",
    "PyEval_RestoreThread",
    "PyLong_AsLongLong",
    "PyLong_FromLongLong",
)
_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object
)(("PyCFunction_NewEx", ctypes.pythonapi))

# `%table` and `%slot` are as `gate` packs them. The first object is the arena. If the entry checks
# the stack, the last is the floor of this thread's.
_TEXT = f"""
%table = type {{ptr, ptr, ptr, i64, i64, ptr, i64, i64, [0 x %slot]}}
%slot = type {{ptr, i64, i64, ptr, i64, i64, i64, i64}}
%array = type {{[{_HEAD - 8} x i8], ptr, i64, i32, ptr, ptr, ptr, ptr, i32}}
%dtype = type {{[{_HEAD} x i8], ptr, i8, i8, i8}}

declare ptr @PyBytes_AsString(ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i64 @PyLong_AsLongLong(ptr)
declare ptr @PyLong_FromLongLong(i64)
declare i32 @memcmp(ptr, ptr, i64)
declare ptr @memcpy(ptr, ptr, i64)

define internal %array @array(ptr %objects, i64 %index) alwaysinline {{
  %address = getelementptr ptr, ptr %objects, i64 %index
  %object = load ptr, ptr %address
  %fields = load %array, ptr %object
  ret %array %fields
}}

define internal i1 @fits(ptr %object, ptr %ndarray, %slot %slot) alwaysinline {{
  %type.at = getelementptr %array, ptr %object, i32 0, i32 1
  %type = load ptr, ptr %type.at
  %is.array = icmp eq ptr %type, %ndarray
  br i1 %is.array, label %fields, label %no
fields:
  %array = load %array, ptr %object
  %dtype.at = extractvalue %array %array, 7
  %dtype = load %dtype, ptr %dtype.at
  %model.at = extractvalue %slot %slot, 0
  %model = load %dtype, ptr %model.at
  %scalar = extractvalue %dtype %dtype, 1
  %wanted.scalar = extractvalue %dtype %model, 1
  %order = extractvalue %dtype %dtype, 4
  %wanted.order = extractvalue %dtype %model, 4
  %flags.32 = extractvalue %array %array, 8
  %flags = zext i32 %flags.32 to i64
  %wanted.flags = extractvalue %slot %slot, 1
  %shared.flags = and i64 %flags, %wanted.flags
  %rank.32 = extractvalue %array %array, 3
  %rank = zext i32 %rank.32 to i64
  %wanted.rank = extractvalue %slot %slot, 2
  %a = icmp eq ptr %scalar, %wanted.scalar
  %b = icmp eq i8 %order, %wanted.order
  %c = icmp eq i64 %shared.flags, %wanted.flags
  %d = icmp eq i64 %rank, %wanted.rank
  %ab = and i1 %a, %b
  %cd = and i1 %c, %d
  %all = and i1 %ab, %cd
  br i1 %all, label %shape, label %no
shape:
  %sizes = extractvalue %array %array, 4
  %wanted.sizes = extractvalue %slot %slot, 3
  %length = mul i64 %rank, 8
  %difference = call i32 @memcmp(ptr %sizes, ptr %wanted.sizes, i64 %length)
  %same = icmp eq i32 %difference, 0
  ret i1 %same
no:
  ret i1 false
}}

define ptr @{_SYMBOL}(ptr %bytes, ptr %objects, i64 %given) nounwind uwtable {{
start:
  %at = call ptr @PyBytes_AsString(ptr %bytes)
  %table = load %table, ptr %at
  %slots = getelementptr %table, ptr %at, i32 0, i32 8
  %ndarray = extractvalue %table %table, 0
  %count = extractvalue %table %table, 3
  %words = extractvalue %table %table, 4
  %template = extractvalue %table %table, 5
  %frame = alloca i64, i64 %words, align 16
  %frame.bytes = mul i64 %words, 8
  call ptr @memcpy(ptr %frame, ptr %template, i64 %frame.bytes)
  %arrays = getelementptr ptr, ptr %objects, i64 1
  %floors = extractvalue %table %table, 7
  %others = add i64 %floors, 1
  %expected = add i64 %count, %others
  %is.complete = icmp eq i64 %given, %expected
  br i1 %is.complete, label %each, label %decline
each:
  %i = phi i64 [0, %start], [%i.next, %twin], [%i.next, %earlier]
  %i.next = add i64 %i, 1
  %is.done = icmp eq i64 %i, %count
  br i1 %is.done, label %checked, label %look
look:
  %slot.at = getelementptr %slot, ptr %slots, i64 %i
  %slot = load %slot, ptr %slot.at
  %object.at = getelementptr ptr, ptr %arrays, i64 %i
  %object = load ptr, ptr %object.at
  %donor = extractvalue %slot %slot, 7
  %is.donated = icmp sge i64 %donor, 0
  br i1 %is.donated, label %twin, label %check
twin:
  %donor.at = getelementptr ptr, ptr %arrays, i64 %donor
  %donor.object = load ptr, ptr %donor.at
  %is.donor = icmp eq ptr %object, %donor.object
  br i1 %is.donor, label %each, label %decline
check:
  %fits = call i1 @fits(ptr %object, ptr %ndarray, %slot %slot)
  br i1 %fits, label %pass, label %decline
pass:
  %array = load %array, ptr %object
  %low = extractvalue %array %array, 2
  %size = extractvalue %slot %slot, 4
  %high = add i64 %low, %size
  %writes = extractvalue %slot %slot, 5
  %word = extractvalue %slot %slot, 6
  %word.at = getelementptr i64, ptr %frame, i64 %word
  store i64 %low, ptr %word.at
  br label %earlier
earlier:
  %j = phi i64 [0, %pass], [%j.next, %compare]
  %j.next = add i64 %j, 1
  %is.last = icmp eq i64 %j, %i
  br i1 %is.last, label %each, label %compare
compare:
  %other.at = getelementptr %slot, ptr %slots, i64 %j
  %other = load %slot, ptr %other.at
  %other.array = call %array @array(ptr %arrays, i64 %j)
  %other.low = extractvalue %array %other.array, 2
  %other.size = extractvalue %slot %other, 4
  %other.high = add i64 %other.low, %other.size
  %other.writes = extractvalue %slot %other, 5
  %either = or i64 %writes, %other.writes
  %matters = icmp ne i64 %either, 0
  %below = icmp ult i64 %low, %other.high
  %above = icmp ult i64 %other.low, %high
  %overlaps = and i1 %below, %above
  %clashes = and i1 %matters, %overlaps
  br i1 %clashes, label %decline, label %earlier
checked:
  %has.floor = icmp ne i64 %floors, 0
  br i1 %has.floor, label %stack, label %run
stack:
  %floor.at = getelementptr ptr, ptr %arrays, i64 %count
  %floor.object = load ptr, ptr %floor.at
  %floor = call i64 @PyLong_AsLongLong(ptr %floor.object)
  %stack.at = getelementptr i64, ptr %frame, i64 {STACK_WORD}
  store i64 %floor, ptr %stack.at
  br label %run
run:
  %arena = call %array @array(ptr %objects, i64 0)
  %arena.data = extractvalue %array %arena, 2
  %arena.word = extractvalue %table %table, 6
  %arena.at = getelementptr i64, ptr %frame, i64 %arena.word
  store i64 %arena.data, ptr %arena.at
  %entry = extractvalue %table %table, 1
  %release = extractvalue %table %table, 2
  %thread = call ptr @PyEval_SaveThread()
  %status.32 = call i32 %entry(ptr %frame)
  %status = sext i32 %status.32 to i64
  %uses.heap = icmp ne ptr %release, null
  br i1 %uses.heap, label %free, label %resume
free:
  call void %release(ptr %frame)
  br label %resume
resume:
  call void @PyEval_RestoreThread(ptr %thread)
  br label %answer
decline:
  br label %answer
answer:
  %number = phi i64 [%status, %resume], [{DECLINED}, %decline]
  %result = call ptr @PyLong_FromLongLong(i64 %number)
  ret ptr %result
}}
"""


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
    loaded, engine = load(host, [object_of_text(_TEXT, host, 1)], imports, [_SYMBOL])
    method = _Method(b"gate", loaded[_SYMBOL], _FASTCALL, None)
    # Functions made from it may be called, or collected, while the interpreter shuts down.
    loaded.detach()
    engine.detach()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(method))
    return method


def _words(numbers: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * len(numbers))(*numbers)


def gate(
    executable: Executable, entry: int, slots: Sequence[Slot], frame: Sequence[int], arena_word: int
) -> Callable[..., int]:
    """A function of the arena and of an array for each slot, which gives the entry's status, or
    `DECLINED`. `frame` has the words that are no addresses."""
    code, release = executable.entries[entry], executable.release_all
    template, shapes = _words(frame), [_words(slot.shape) for slot in slots]
    words = [
        id(np.ndarray),
        function_address(code),
        function_address(release),
        len(slots),
        len(frame),
    ]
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

    return guarded if executable.checks_stack or executable.has_state else function
