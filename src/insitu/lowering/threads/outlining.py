"""Moves loops into a function that runs any range of their trips.

scf.for %i = 0 to 96 step 6 { ... }

func.call @main.parallel(%c0, %c16, ...) {insitu.threads = 2, insitu.least_trips = 1}
func.func @main.parallel(%begin, %end, ...) { scf.for %t = %begin to %end { %i = %t * 6 ... } }

Without its attributes the call means the same, so the interpreter and MLIR's tools can run it.
"""

from __future__ import annotations

from collections.abc import Sequence

from ... import ir
from ...analysis.accesses import BufferAccesses, is_buffer
from ...dialects import affine, func, scf
from ...dialects.common.slices import Index, folded, index_value
from ...dialects.insitu import LEAST_TRIPS, THREADS
from ...ir import I64, INDEX, PURE, UNIT, Block, Builder, IntegerAttr, Operation, Region, Value
from ...ir.affine import dim
from ...ir.bodies import outer_values
from ...ir.symbols import unique_name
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
    loops, outermost = choice.loops, choice.loops[0]
    here = Builder.before(outermost)
    counts = [affine.count_trips(here, *loop.operands[:3]) for loop in loops]
    total = affine.multiply(here, *counts)
    needed = [*outer_values(outermost), *(n for n in counts[1:] if isinstance(n, Value))]
    passed = [value for value in dict.fromkeys(needed) if not is_remade(value)]

    body = Block([INDEX, INDEX, *(value.type for value in passed)])
    name = unique_name(caller, f"{caller.props['sym_name']}.parallel")
    marks: list[func.Attributes] = [{"llvm.noalias": UNIT} if v in apart else {} for v in passed]
    function = Builder(caller.block, caller.next, outermost.loc).op(
        "func.func",
        regions=[Region([body])],
        sym_name=name,
        sym_visibility="private",
        function_type=ir.FunctionType([], []),
    )
    func.set_signature(function, list(zip([a.type for a in body.args], [{}, {}, *marks])), [])
    builder, mapping = Builder(body, None, outermost.loc), dict(zip(passed, body.args[2:]))
    for value in needed:
        _remake(builder, value, mapping)
    flat = scf.build_for(builder, body.args[0], body.args[1], 1)
    builder.op("func.return")
    _fill(builder.inside(flat.body), flat.body.args[0], loops, counts, mapping)

    bounds = [index_value(here, 0), index_value(here, total)]
    call = here.op("func.call", [[*bounds, *passed]], [], callee=name)
    call.attrs[THREADS] = IntegerAttr(choice.threads, I64)
    call.attrs[LEAST_TRIPS] = IntegerAttr(choice.least_trips, I64)
    outermost.erase()
    return call


def _remake(builder: Builder, value: Value, mapping: dict[Value, Value]) -> None:
    if value not in mapping:
        assert value.op is not None
        for operand in value.op.operands:
            _remake(builder, operand, mapping)
        builder.insert(value.op.clone(mapping))


def _fill(
    builder: Builder,
    trip: Value,
    loops: list[Operation],
    counts: list[Index],
    mapping: dict[Value, Value],
) -> None:
    def own(index: Index) -> Index:
        index = folded(index)
        return index if isinstance(index, int) else mapping[index]

    lowers, steps = ([own(loop.operands[i]) for loop in loops] for i in (0, 2))
    # The outermost count is not passed, as nothing is divided by it.
    counters = counters_at(builder, trip, [0, *map(own, counts[1:])], lowers, steps)
    mapping.update(zip((loop.body.args[0] for loop in loops), counters))
    for loop, inner in zip(loops, [*loops[1:], None]):
        for op in loop.body.ops[:-1]:
            if op is inner:
                break
            builder.insert(op.clone(mapping))
    builder.op("scf.yield")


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
