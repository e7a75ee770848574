"""The operations and bytes of each kernel in one call.

How often a block runs follows from the loops around it where their lengths are static. Every other
block, and every buffer of open size, gets a counter, which one run of the program fills.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..analysis.accesses import is_buffer
from ..analysis.indices import count_trips, trip_count
from ..dialects import func, vector
from ..dialects.insitu import COUNT, IN_BOUNDS, PREFETCH, thread_count
from ..errors import Location
from ..ir import (
    ALLOCATION,
    CALL,
    ELEMENTWISE,
    FOR_LOOP,
    INDEX,
    SHAPE_QUERY,
    TERMINATOR,
    VIEW,
    Block,
    Operation,
    Type,
    Value,
    VectorType,
    byte_size,
    is_unranked,
)
from .kernels import Code, Kernels, insert_probe
from .moves import static_bytes

_NO_ARITHMETIC = ("arith.bitcast", "arith.index_cast", "arith.index_castui", IN_BOUNDS)
_F32_BYTES = 4


@dataclass
class Work:
    runs: float = 0
    operations: float = 0
    in_f32: float = 0  # As many f32 operations as would fill the same instructions.
    working_set: float = 0  # The bytes that one run touches.
    # The bytes that are read and written, by whether they are temporaries or outlast a call.
    temporary: list[float] = field(default_factory=lambda: [0, 0])
    lasting: list[float] = field(default_factory=lambda: [0, 0])
    # The places of the ops that compute, with their operations.
    places: defaultdict[Location | None, float] = field(default_factory=lambda: defaultdict(float))


class Accountant:
    def __init__(self, kernels: Kernels, vscale: int) -> None:
        self._kernels, self._vscale = kernels, vscale
        self._functions = [f for f in reversed(kernels.callees_first) if f in kernels.threads]
        self._counters: dict[Block | Value, int] = {}
        self._trips: dict[Block, int] = {}
        self._runs: dict[Block, float] = {}
        self._counts: Sequence[int] = ()
        for function in self._functions:
            for op in function.walk():
                for block in (block for region in op.regions for block in region.blocks):
                    if (trips := self._static_trips(op, block)) is not None:
                        self._trips[block] = trips
                    else:
                        self._add_counter(block)
        for code in kernels.codes:
            for top, op, _ in self._ops_of(code):
                for buffer, _ in _accesses(op):
                    sized = [self._base(buffer, top), self._base(buffer, None)]
                    sized += [buffer] * (op.name == "memref.copy")
                    for value in sized:
                        if static_bytes(value.type) is None and not is_unranked(value.type):
                            self._add_counter(value)

    @property
    def counters(self) -> int:
        """How many words the probes fill."""
        return 2 * len(self._counters)

    def _add_counter(self, subject: Block | Value) -> None:
        self._counters.setdefault(subject, self.counters)

    def _static_trips(self, op: Operation, block: Block) -> int | None:
        if op.name == "func.func":
            is_known = block is op.regions[0].blocks[0] and op not in self._kernels.unknown_callers
            return 1 if is_known else None
        if not op.has(FOR_LOOP):
            return None
        calls = self._kernels.calls.get(op.block.owner, [])
        if len(calls) == 1 and thread_count(calls[0]) > 1 and op.operands[0] is op.block.args[0]:
            return count_trips(0, calls[0].operands[1], 1)  # All threads' parts together.
        return trip_count(op)

    def insert_counters(self) -> list[Operation]:
        is_shared, made = max(self._kernels.threads.values()) > 1, []
        for subject, counter in self._counters.items():
            buffers = [subject] if isinstance(subject, Value) else []
            if isinstance(subject, Value):
                place = subject.op.next if subject.op else subject.block.first
            else:
                place = subject.first
            assert place is not None
            made.append(insert_probe(place, COUNT, counter, buffers, is_shared=is_shared))
        return made

    def settle(self, counts: Sequence[int]) -> list[Work]:
        """For each kernel, given what the counters held after one call."""
        self._counts, kernels = counts, self._kernels
        for function in self._functions:
            for op in function.walk():
                if op is function:
                    sites = kernels.calls[function]
                    outer = (op is kernels.entry) + sum(self._runs.get(c.block, 0) for c in sites)
                else:
                    outer = self._runs[op.block]
                for block in (block for region in op.regions for block in region.blocks):
                    is_static = block in self._trips
                    self._runs[block] = (
                        outer * self._trips[block] if is_static else counts[self._counters[block]]
                    )
        return list(map(self._work_of, kernels.codes))

    def _ops_of(self, code: Code) -> Iterator[tuple[Operation, Operation, float]]:
        """Each op, after the outermost around it, and the share of its runs that are for `code`."""
        pending = [(top, 1.0) for top in reversed(code.ops)]
        while pending:
            top, share = pending.pop()
            for op in top.walk():
                yield top, op, share
                callee = func.callee(op) if op.name == "func.call" else None
                if callee and not func.is_external(callee):
                    if callee in self._kernels.marked or callee in self._kernels.unknown_callers:
                        continue
                    calls = self._runs.get(op.block, 0) / (self._runs.get(callee.body) or 1)
                    pending.append((callee, share * calls))

    def _work_of(self, code: Code) -> Work:
        work = Work(max((self._runs[top.block] for top in code.ops), default=0))
        moved: defaultdict[tuple[Value, bool], float] = defaultdict(float)
        passes: defaultdict[Value, float] = defaultdict(float)
        for top, op, share in self._ops_of(code):
            runs = self._runs.get(op.block, 0) * share
            operations, weight = self._arithmetic(op)
            work.operations += runs * operations
            work.in_f32 += runs * operations * weight
            if operations:
                work.places[op.loc] += runs * operations
            for buffer, is_written in _accesses(op):
                base = self._base(buffer, top)
                moved[base, is_written] += runs * self._bytes_moved(op, buffer)
                passes[base] = max(passes[base], self._runs.get(top.block, work.runs))
        # Views of one buffer may overlap, as those of a stencil do.
        wholes: defaultdict[Value, list[float]] = defaultdict(lambda: [0, 0])
        for (base, is_written), size in moved.items():
            if size:
                whole, most = self._base(base, None), self._size(base) * passes[base]
                total = wholes[whole][is_written] + min(size, most)
                wholes[whole][is_written] = min(
                    total, self._size(whole) * max(passes[base], work.runs)
                )
        for whole, (read, written) in wholes.items():
            totals = work.temporary if self._is_temporary(whole) else work.lasting
            totals[:] = totals[0] + read, totals[1] + written
            work.working_set += max(read, written) / (work.runs or 1)
        return work

    def _base(self, buffer: Value, top: Operation | None) -> Value:
        """The buffer as it is where the loops of `top` start, or else the whole of it."""
        while True:
            op = buffer.op
            is_view = op is not None and op.has(VIEW) and op.name != "memref.view"
            if op and is_view and (top is None or op.ancestor_in(top.block) is top):
                buffer = op.operands[0]
            elif len(calls := self._callers_passing(buffer)) == 1:
                buffer = calls[0].operands[buffer.index]
            else:
                return buffer

    def _callers_passing(self, buffer: Value) -> list[Operation]:
        function = func.function_taking(buffer)
        is_known = function is not None and function not in self._kernels.unknown_callers
        return self._kernels.calls[function] if function and is_known else []

    def _is_temporary(self, buffer: Value) -> bool:
        while True:
            if (op := buffer.op) and (op.name == "memref.view" or op.has(ALLOCATION)):
                return True
            if op and op.has(VIEW):
                buffer = op.operands[0]
            elif calls := self._callers_passing(buffer):
                buffer = calls[0].operands[buffer.index]
            else:
                is_global = buffer.defined_by("memref.get_global")
                return not is_global and func.function_taking(buffer) is None

    def _size(self, buffer: Value) -> float:
        if buffer in self._counters:
            times, total = (self._counts[self._counters[buffer] + i] for i in range(2))
            return total / (times or 1)
        size = static_bytes(buffer.type)
        return math.inf if size is None else size

    def _lanes(self, type: Type) -> int:
        if not isinstance(type, VectorType):
            return 1
        return int(type.element_count * self._vscale ** sum(type.scalable))

    def _bytes_moved(self, op: Operation, buffer: Value) -> float:
        if op.name == "memref.copy":
            return 0 if is_unranked(buffer.type) else self._size(buffer)
        values = (value for value in (*op.results, *op.operands) if not is_buffer(value))
        scalar = buffer.type.element.element
        data = next((value.type for value in values if value.type.element is scalar), None)
        if data is None:
            return 0
        lanes = self._lanes(data)
        if "tile_slice" in op.name:
            lanes = math.isqrt(lanes)
        return lanes * byte_size(scalar)

    def _arithmetic(self, op: Operation) -> tuple[float, float]:
        """The operations of one run, and what each is worth in those on f32."""
        if not op.results or not op.operands or (type := op.results[0].type).element is INDEX:
            return 0, 0
        lanes, first = self._lanes(type), op.operands[0].type
        if op.name == "vector.contract":
            points = math.prod(size for size, _ in vector.contraction_space(op))
            return 2 * points, byte_size(first.element) / _F32_BYTES
        if op.name.startswith("arm_sme.") and ("outerproduct" in op.name or "mop" in op.name):
            return 2 * lanes * (byte_size(type.element) // byte_size(first.element)), 1
        if op.name in ("vector.reduction", "vector.multi_reduction"):
            lanes = self._lanes(first)
        elif op.name.endswith(".fma"):
            lanes *= 2
        elif not op.has(ELEMENTWISE) or op.name in _NO_ARITHMETIC or first.element is INDEX:
            return 0, 0
        return lanes, byte_size(op.operands[-1].type.element) / _F32_BYTES


def _accesses(op: Operation) -> list[tuple[Value, bool]]:
    """Each buffer whose elements the op itself touches, and whether it writes them."""
    if op.name == "memref.copy":
        return [(op.operands[0], False), (op.operands[1], True)]
    passes_on = op.regions or op.has(CALL) or op.has(TERMINATOR) or any(map(is_buffer, op.results))
    if passes_on or op.has(SHAPE_QUERY) or op.name in (PREFETCH, COUNT, "memref.dealloc"):
        return []
    return [(value, not op.results) for value in op.operands if is_buffer(value)]
