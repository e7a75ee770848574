"""Our own ops. None of them is left in what we print."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..ir import (
    ELEMENTWISE,
    F32,
    F64,
    I64,
    PURE,
    Builder,
    IntegerAttr,
    MemoryEffects,
    Operation,
    Prop,
    StringAttr,
    Type,
    Value,
    define,
)
from .common import props
from .common.constraints import (
    ANY,
    ARRAY,
    INDEX,
    INDICES,
    RANKED_TENSOR,
    VALUES,
    exactly,
    like,
    variadic,
)
from .common.shapes import verify_indices

WITNESS = "insitu.witness"
PREFETCH = "insitu.prefetch"
IN_BOUNDS = "insitu.in_bounds"
FFT = "insitu.fft"
MARK, COUNT = "insitu.mark", "insitu.count"

# On a function without a body that takes one vector of i64: calling it ends the run with this
# message. Each `{type}` in it stands for the next lane, which holds the bits of such a scalar.
FAILURE = "insitu.failure"

FORMAT = "insitu.format"  # On a `vector.print` of a number: the conversion of `printf` to use.

# On a function without a body or results that takes tensors: the key of the Python function that it
# stands for, among those of this process.
CALLBACK = "insitu.callback"

# On a `memref.copy` whose operands overlap, during bufferization: the first axis along which they
# differ, and how far the target lies beyond the source there. The target gets what the source held.
SHIFT = "insitu.shift"

# On an argument that stands for a variable of the state: the name of its global.
STATE = "insitu.state"
DENSE_RESULTS = "insitu.dense_results"  # On a function: none of its results goes into a slice.

# On the product in a sum of products, or on a `vector.contract`: whether it is known that no factor
# and no partial sum is subnormal.
NO_SUBNORMALS = "insitu.no_subnormals"

# On an op that makes an integer: the least and the greatest value that this can have.
BOUNDS = "insitu.bounds"

# On a `vector.contract` of integers: the least and the greatest value of each factor, where more
# is known of them than their ops show.
FACTOR_BOUNDS = "insitu.factor_bounds"

# On the product in a sum of products whose weight is packed in blocks: the five numbers of its
# layout, and whether the other operand may be rounded to integers.
PACKED_WEIGHT = "insitu.packed_weight"

# On an op that dequantizes a weight: the products that read it may round their other operands.
ROUNDS_OPERANDS = "insitu.rounds_operands"

# On the loop that rounds such an operand: how it does, so that other products can share it.
ROUNDED = "insitu.rounded"

# On a `vector.contract` of bytes: in each so many fours of terms, the first pairs sum to a number
# that fits 16 bits, and so do the second pairs.
SHORT_SUMS = "insitu.short_sums"

# On a loop of a microcontroller's kernel: it carries a pointer for each run of its accesses.
WALKS = "insitu.walks"

# On a step of a sum in such a kernel: LLVM is to leave it where it stands, and not regroup it.
PINNED = "insitu.pinned"

# On an op that packs or unpacks a complex128: vectors of its integers will have a fixed length.
# LLVM has no scalable ones of i128.
FIXED_LANES = "insitu.fixed_lanes"

# On a call whose first two operands are a range of trips, from 0. Parts of the range may run on
# that many threads at once, if each gets the least trips. Each has an equal part of the arena.
THREADS, LEAST_TRIPS = "insitu.threads", "insitu.least_trips"
MOST_THREADS = 256


def thread_count(call: Operation) -> int:
    return _number(call, THREADS)


def least_trips(call: Operation) -> int:
    return _number(call, LEAST_TRIPS)


def _number(call: Operation, name: str) -> int:
    number = call.attrs.get(name)
    return int(number.value) if isinstance(number, IntegerAttr) else 1


def strip_witnesses(root: Operation) -> None:
    for op in root.walk():
        if op.name == WITNESS:
            op.erase()


# The bufferizer's claim, for the checker, of where the tensors of the original program are.
# `subject` is an op or a block of an untouched copy of that program. The operands mirror the
# subject's values one for one, with a memref for each tensor:
#
#   role "before"   the op's operands; stands after any copies made for it, before its own code
#   role "after"    the op's results; stands after its code
#   role "enter"    the block's arguments; stands first in the block
define(
    WITNESS,
    operands={"values": VALUES},
    props={
        "role": props.STRING,
        "subject": Prop("op or block", lambda value: value, lambda value: StringAttr(repr(value))),
    },
    effects=MemoryEffects(),
)

# A hint that an element will soon be used. It neither reads nor writes, and may be out of bounds.
define(
    PREFETCH,
    operands={"source": ARRAY, "indices": INDICES},
    effects=MemoryEffects(),
    verify=lambda op: verify_indices(op, "source"),
)

# `index`, if that is from 0 to `last`. Otherwise the run fails with `msg`, as in a division by
# zero: where the result is unused, the check may go with it.
define(
    IN_BOUNDS,
    operands=dict.fromkeys(("index", "last"), like(INDEX, "index-like")),
    results={"result": ANY},
    props={"msg": props.STRING},
    types={"result": "index"},
    traits=[PURE, ELEMENTWISE],
)


def fft_settings(op: Operation) -> dict[str, Any]:
    """As `fft_types` and `build_fft` take them."""
    return {**op.props, "is_real": len(op.operands) != len(op.results)}


def fft_types(given: Type, axis: int, length: int, inverse: bool, is_real: bool) -> list[Type]:
    shape = list(given.shape)
    shape[axis] = length // 2 + 1 if is_real and not inverse else length
    return [given.with_shape(shape)] * (1 if is_real and inverse else 2)


def build_fft(
    builder: Builder, planes: Sequence[Value], axis: int, length: int, inverse: bool, is_real: bool
) -> list[Value]:
    types = fft_types(planes[0].type, axis, length, inverse, is_real)
    return builder.op(FFT, [planes], types, axis=axis, length=length, inverse=inverse).results


def _verify_fft(op: Operation) -> None:
    axis, length, inverse = (op.props[name] for name in ("axis", "length", "inverse"))
    is_real = len(op.operands) != len(op.results)
    op.require(len(op.operands) == (1 if is_real and not inverse else 2), "has the wrong operands")
    given = op.operands[0].type
    op.require(op.operands[-1].type is given, "needs planes of one type")
    op.require(given.element in (F32, F64), "needs f32 or f64 values")
    op.require((given.rank - 1) * is_real <= axis < given.rank, f"cannot run along axis {axis}")
    size = length // 2 + 1 if is_real and inverse else length
    op.require(length > 0 and given.shape[axis] == size, "has a 'length' that does not fit")
    types = fft_types(given, axis, length, inverse, is_real)
    op.require([result.type for result in op.results] == types, "has the wrong results")


# The discrete Fourier transform along one axis, on planes of real and imaginary parts. The inverse
# divides by `length`. A real signal is one plane, along the last axis, with `length // 2 + 1` bins.
define(
    FFT,
    operands={"planes": variadic(RANKED_TENSOR)},
    results={"results": variadic(RANKED_TENSOR)},
    props={"axis": props.I64, "length": props.I64, "inverse": props.BOOL},
    traits=[PURE],
    verify=_verify_fft,
)

# Probes, which only the profiler's own copies of a program have. This one says which kernel runs
# from here on, `how`: by a "store", by one that only the "caller" among threads makes, or a "call".
# A probe's number is a constant operand, so that equal kernels can still share one function.
define(MARK, operands={"number": exactly(I64)}, props={"how": props.STRING})

# Adds 1 to a counter, and the bytes of any `buffers` to the next.
define(COUNT, operands={"number": exactly(I64), "buffers": VALUES}, props={"is_shared": props.BOOL})
