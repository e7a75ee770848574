"""Finds the accesses that are not proved to be in bounds, and gives each its check."""

from __future__ import annotations

from collections.abc import Iterable

from ...analysis.effects import is_pure
from ...analysis.indices import lane_count
from ...analysis.reaches import Reach, reach_of, reaches_of_dma
from ...dialects import linalg
from ...dialects.common.slices import Index, constant_int
from ...dialects.insitu import IN_BOUNDS
from ...dialects.vector.types import dimensions
from ...ir import Operation, ShapedType, Value, is_unranked
from ...ir.loops import counter_of
from .certain import Relevance
from .discarded import steer_discarded_read
from .guard import Facts, Guard, name_of
from .indices import is_proved, require_inside
from .loops import LoopRanges
from .reinterpreted import check_reinterpretation

# The operands that choose a part of a vector, and the operand that is that vector.
_POSITIONS = {
    "vector.extract": ("dynamic_position", 0),
    "vector.insert": ("dynamic_position", 1),
    "arm_sme.extract_tile_slice": ("tile_slice_index", 0),
    "arm_sme.store_tile_slice": ("tile_slice_index", 0),
    "arm_sme.insert_tile_slice": ("tile_slice_index", 1),
    "arm_sme.load_tile_slice": ("tile_slice_index", 2),
}
_SCALAR_READS = ("tensor.extract", "memref.load", "vector.extract")


def check_indices(ops: Iterable[Operation], is_strict: bool = False) -> None:
    """If it `is_strict`, a read is checked even where its value is discarded."""
    checks = _Checks(Facts(), is_strict)
    for op in ops:
        checks.add(op)


class _Checks:
    def __init__(self, facts: Facts, is_strict: bool) -> None:
        self._facts, self._is_strict = facts, is_strict
        self._loops, self._relevance = LoopRanges(facts), Relevance()
        self._is_fixed: dict[Value, bool] = {}

    def add(self, op: Operation) -> None:
        if op.name in ("tensor.dim", "memref.dim"):
            _check_axis(Guard(op, self._facts), op)
        elif op.name == "memref.reinterpret_cast":
            check_reinterpretation(op, self._facts)
        elif op.name == "memref.dma_start":
            for reach in reaches_of_dma(op):
                self._check(op, reach)
        elif found := reach_of(op):
            self._check(op, found)
        if op.name in _POSITIONS and op.group(_POSITIONS[op.name][0]):
            self._spare_if_discarded(op)
            _check_position(Guard(op, self._facts), op)

    def _spare_if_discarded(self, op: Operation) -> None:
        may_spare = not self._is_strict and op.name in _SCALAR_READS and self._is_fixed_read(op)
        if may_spare and not self._relevance.matters(op):
            steer_discarded_read(Guard(op, self._facts))

    def _check(self, op: Operation, reach: Reach) -> None:
        axes = [axis for axis in range(len(reach.spans)) if not is_proved(self._facts, reach, axis)]
        if not axes:
            return
        self._spare_if_discarded(op)
        reach = reach_of(op) or reach  # Its indices may have changed.
        name = name_of(op, reach.whole)

        def message(part: str) -> str:
            return f"'{op.name}' is out of bounds in {part}{name}"

        axes = list(range(len(reach.spans))) if reach.wraps else axes
        if corners := self._loops.split(op, reach, axes):
            for corner in corners.reaches(message("")):
                require_inside(corners.guard, corner, corners.axes, message)
            axes = [axis for axis in axes if axis not in corners.axes]
        guard, outer = Guard(op, self._facts), op.parent_op
        if op.name != "tensor.extract" or not (outer and _is_vectorized_later(outer)):
            require_inside(guard, reach, axes, message)
            return
        for axis in axes:
            # Unlike an assertion, this leaves the body pure, so it still fuses and vectorizes.
            ahead = guard if outer.defines(reach.whole) else Guard(outer, self._facts, op)
            last = ahead.arith("subi", ahead.sizes(reach.whole)[axis], 1)
            text = message(f"dimension {axis} of ")
            index = guard.builder.value(IN_BOUNDS, [op.operands[1 + axis], last], msg=text)
            op.set_operand(1 + axis, index)

    def _is_fixed_read(self, op: Operation) -> bool:
        """Whether neither its indices nor its sizes depend on an argument, a global or a load."""
        return op.operands[0].type.is_static and all(map(self._fixed, op.operands[1:]))

    def _fixed(self, start: Value) -> bool:
        known, pending = self._is_fixed, [start]
        while pending:
            sources = None if pending[-1] in known else _sources(pending[-1])
            if sources and (missing := [value for value in sources if value not in known]):
                pending += missing
            else:
                is_fixed = sources is not None and all(map(known.get, sources))
                known.setdefault(pending.pop(), is_fixed)
        return known[start]


def _sources(value: Value) -> list[Value] | None:
    """The scalars from which one follows, or None if it is not known to follow from any."""
    parts: list[object]
    if counter := counter_of(value):
        parts = [part for bound in counter[1:] for part in getattr(bound, "inputs", [bound])]
    elif value.op and not value.op.regions and is_pure(value.op):
        parts = [*value.op.operands]
    else:
        return None
    scalars = [p for p in parts if isinstance(p, Value) and not isinstance(p.type, ShapedType)]
    return scalars if len(scalars) + sum(isinstance(p, int) for p in parts) == len(parts) else None


def _is_vectorized_later(op: Operation) -> bool:
    return linalg.is_structured(op) or op.name in ("tensor.generate", "tensor.pad")


def _check_axis(guard: Guard, op: Operation) -> None:
    source, axis = op.operands
    if is_unranked(source.type):
        rank: Index = guard.builder.value(op.name.replace("dim", "rank"), [source])
    elif constant_int(axis) in range(source.type.rank):
        return
    else:
        rank = source.type.rank
    message = f"the axis is out of bounds: {name_of(op, source)} has no such dimension"
    guard.require(guard.compare("ult", axis, rank), message)


def _check_position(guard: Guard, op: Operation) -> None:
    group, operand = _POSITIONS[op.name]
    vector, prover = op.operands[operand], guard.facts.prover
    axes = [axis for axis, n in enumerate(op.props.get("static_position", [None])) if n is None]
    for axis, position in zip(axes, op.group(group)):
        count, scales = dimensions(vector.type)[axis]
        if not prover.is_within(position, lane_count(count, scales)):
            scale = guard.builder.value("vector.vscale") if scales else 1
            message = f"'{op.name}' is out of bounds in dimension {axis} of {name_of(op, vector)}"
            lanes = guard.arith("muli", scale, count)
            guard.require(guard.compare("ult", position, lanes), message)
