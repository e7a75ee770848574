"""Moves loops into a function that runs any range of their trips.

scf.for %i = 0 to 96 step 6 { ... }

func.call @main.parallel(%c0, %c16, ...) {insitu.threads = 2, insitu.least_trips = 1}
func.func @main.parallel(%begin, %end, ...) { scf.for %t = %begin to %end { %i = %t * 6 ... } }

Without its attributes the call means the same, so the interpreter and MLIR's tools can run it.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from ...analysis.accesses import BufferAccesses, is_buffer
from ...dialects import affine, func, scf
from ...dialects.common.slices import Index, folded, index_value
from ...dialects.insitu import LEAST_TRIPS, THREADS
from ...ir import (
    I64,
    PURE,
    UNIT,
    Builder,
    IntegerAttr,
    Operation,
    Type,
    Value,
)
from ...ir.affine import dim
from ...ir.bodies import outer_values
from ...schedule.shaped import erase_unused
from ...simplify.outlining import outline_ops
from .choosing import Choice

_MOST_COMPARED = 64


def is_remade(value: Value) -> bool:
    """Whether it is a constant to rematerialize in the new function, where LLVM can fold it."""
    op = value.op
    if op is None or op.regions or not op.has(PURE) or len(op.results) > 1 or is_buffer(value):
        return False
    return all(v.op is not None and not v.op.operands and is_remade(v) for v in op.operands)


def unaliased(loop: Operation, accesses: BufferAccesses) -> set[Value]:
    """The outer buffers that the loop reaches under no other name."""
    places = {value: accesses.locate(value) for value in outer_values(loop) if is_buffer(value)}
    has_others = any(op.name in ("func.call", "memref.get_global") for op in loop.walk())
    if len(places) > _MOST_COMPARED:
        return set()
    return {
        value
        for value, place in places.items()
        if not has_others or accesses.family(place.root) is not None
        if not any(accesses.may_overlap(place, p) for v, p in places.items() if v is not value)
    }


def outline(choice: Choice, caller: Operation, apart: set[Value]) -> Operation:
    """Returns the call."""
    outermost, here = choice.loops[0], Builder.before(choice.loops[0])
    counts = [affine.count_trips(here, *loop.operands[:3]) for loop in choice.loops]
    total = index_value(here, affine.multiply(here, *counts))
    bounds = index_value(here, 0), index_value(here, 0)  # Not the total, which the body may read.
    flat = scf.build_for(here, *bounds, 1)
    outermost.move_before(here.inside(flat.body).op("scf.yield"))

    stem = f"{caller.props['sym_name']}.parallel"
    divisors = [count for count in counts[1:] if isinstance(count, Value)]
    function, call = outline_ops(
        [flat], [], caller, stem, lambda v: v not in bounds and is_remade(v), divisors
    )
    function.move_after(caller)
    function.loc, function.props["sym_visibility"] = call.loc, "private"
    inputs: list[tuple[Type, func.Attributes]] = [
        (value.type, {"llvm.noalias": UNIT} if value in apart else {}) for value in call.operands
    ]
    func.set_signature(function, inputs, [])
    own: dict[Index, Index] = dict(zip(call.operands, function.body.args))
    _collapse(function.body.ops[-2], [own.get(count, count) for count in counts])

    call.set_operand(1, total)
    call.attrs[THREADS] = IntegerAttr(choice.threads, I64)
    call.attrs[LEAST_TRIPS] = IntegerAttr(choice.least_trips, I64)
    erase_unused(bounds)
    return call


def _collapse(flat: Operation, counts: list[Index]) -> None:
    """Let each trip of a loop run one trip of the perfect nest in it, whose loops have `counts`."""
    loops = [flat.body.ops[0]]
    for _ in counts[1:]:
        loops += [op for op in loops[-1].body.ops if op.regions]
    lowers, steps = ([folded(loop.operands[i]) for loop in loops] for i in (0, 2))
    counters = counters_at(Builder.before(loops[0]), flat.body.args[0], counts, lowers, steps)
    for loop, counter in zip(loops, counters):
        loop.body.args[0].replace_uses(counter)
        for op in takewhile(lambda op: op not in loops, loop.body.ops[:-1]):
            op.move_before(loops[0])
    loops[0].erase()


def counters_at(
    builder: Builder,
    trip: Index,
    counts: Sequence[Index],
    lowers: Sequence[Index],
    steps: Sequence[Index],
) -> list[Value]:
    """The counters of a nest of loops in one trip of the collapsed loop."""
    counters: list[Value] = []
    for level in reversed(range(len(counts))):
        position = trip
        if level:
            divided = [index_value(builder, index) for index in (trip, counts[level])]
            position, trip = (builder.value(f"arith.{op}", divided) for op in ("remui", "divui"))
        inputs = [lowers[level], position, steps[level]]
        counter = affine.apply(builder, dim(0) + dim(1) * dim(2), inputs)
        counters.insert(0, index_value(builder, counter))
    return counters
