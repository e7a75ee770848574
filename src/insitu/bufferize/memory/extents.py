"""Bounds on the integers and the shapes in a function of buffer code, from those of its arguments.

An error in these bounds could not corrupt memory, since whoever relies on one also checks it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from ...analysis.channels import CARRIERS, Channel, channels_of, incoming_edges, passed_span
from ...analysis.indices.intervals import Cause, Interval, Intervals, exactly
from ...analysis.indices.sizes import Algebra, Size
from ...dialects.common.slices import Index, Slice, kept_dimensions, merge
from ...errors import Location
from ...ir import (
    I1,
    AffineExpr,
    Block,
    IndexType,
    IntegerType,
    MemRefType,
    Operation,
    Region,
    Type,
    Value,
)
from ...ir.dominance import reverse_postorder

Extent = tuple[Interval, ...]  # One for an integer, and one for each dimension of a memref.
_Binary = Callable[[Intervals, Interval, Interval], Interval]

_NARROWEST = 32  # Narrower integers wrap around too readily.
_CASTS = {"arith.index_cast", "arith.extsi", "arith.trunci", "index.casts"}
_UNSIGNED_CASTS = {"arith.index_castui", "arith.extui", "index.castu"}
_SAME_SHAPE = {"cast", "assume_alignment", "memory_space_cast", "clone"}


def _table(**rules: _Binary) -> dict[str, _Binary]:
    return {name: rule for names, rule in rules.items() for name in names.split("_")}


# By the names of the arith and index dialects, and of affine expressions.
_SIGNED = _table(
    addi_add=Intervals.add,
    subi_sub=Intervals.subtract,
    muli_mul=Intervals.multiply,
    divsi_divs=Intervals.truncating_divide,
    floordivsi_floordivs_floordiv=Intervals.floor_divide,
    ceildivsi_ceildivs_ceildiv=Intervals.ceil_divide,
    remsi_rems=Intervals.remainder,
    minsi_mins=Intervals.min,
    maxsi_maxs=Intervals.max,
    mod=Intervals.modulo,
) | {"+": Intervals.add, "*": Intervals.multiply}
_UNSIGNED = _table(
    divui_divu=Intervals.floor_divide,
    ceildivui_ceildivu=Intervals.ceil_divide,
    remui_remu=Intervals.modulo,
    minui_minu=Intervals.min,
    maxui_maxu=Intervals.max,
)
_LOGICAL = _table(andi=Intervals.min, ori=Intervals.max, xori=Intervals.differ)


def is_tracked(type: Type) -> bool:
    if isinstance(type, IntegerType):
        return type is I1 or _NARROWEST <= type.width <= 64
    return isinstance(type, IndexType | MemRefType)


def unknown(type: Type, cause: Cause) -> Extent:
    if isinstance(type, MemRefType):
        return tuple(Interval(0, None, cause) if n is None else exactly(n) for n in type.shape)
    return (Interval(0, 1, cause) if type is I1 else Interval(cause=cause),)


class Extents:
    def __init__(
        self, algebra: Algebra, function: Operation, arguments: Sequence[Extent], vscale: Interval
    ) -> None:
        self._on, self._vscale = Intervals(algebra), vscale
        self._known: dict[Value, Extent] = dict(zip(function.body.args, arguments))
        # The bounds that loops were found to break, so that an inner loop is not tried afresh.
        self._lost: dict[Value, Extent] = {}
        self._visit_region(function.regions[0])

    def __getitem__(self, value: Value) -> Extent:
        return self._known.get(value) or unknown(value.type, _cause_of(value))

    def of(self, index: Index) -> Interval:
        return exactly(index) if isinstance(index, int) else self[index][0]

    def join(self, extents: Sequence[Extent]) -> Extent:
        return tuple(map(self._on.join, zip(*extents)))

    def _set(self, value: Value, extent: Sequence[Interval] | None) -> None:
        """What the type says comes first."""
        if extent is None or not is_tracked(value.type):
            self._known.pop(value, None)  # An earlier try at a loop may have known more.
            return
        shape = value.type.shape if isinstance(value.type, MemRefType) else [None]
        self._known[value] = tuple(
            _explained(found, value) if static is None else exactly(static)
            for found, static in zip(extent, shape, strict=True)
        )

    def _visit_region(self, region: Region) -> None:
        order, seen = reverse_postorder(region), set[Block]()
        edges = incoming_edges(region) if len(order) > 1 else {}
        for block in order:
            arriving = edges.get(block, ())
            if arriving and all(branch.block in seen for branch, _ in arriving):
                passed = [[op.operands[i] for i in passed_span(op, edge)] for op, edge in arriving]
                for argument, *values in zip(block.args, *passed):
                    self._set(argument, self.join([self[value] for value in values]))
            seen.add(block)
            for op in block.ops:
                if op.regions:
                    self._visit_parent(op)
                elif len(op.results) == 1 and isinstance(op.result.type, MemRefType):
                    self._set(op.result, None if op.result.type.is_static else self._shape(op))
                elif len(op.results) == 1 and is_tracked(op.result.type):
                    number = self._number(op)
                    self._set(op.result, number and [number])

    # Control flow.

    def _visit_parent(self, op: Operation) -> None:
        for counter, bounds in zip(op.body.args if op.regions[0].blocks else (), self._trips(op)):
            self._set(counter, [bounds])
        found = channels_of(op) if op.name in CARRIERS else ()
        channels = [c for c in found if c.sources and is_tracked(c.values[0].type)]
        carried = [c for c in channels if c.sources[0][0] is op]
        for channel in carried:
            first = channel.values[-1]
            self._assume(channel, self._widened(self._incoming(channel)[0], self._lost.get(first)))
        is_first_try = True
        while True:
            for region in op.regions:
                self._visit_region(region)
                if op.name == "scf.while" and region is op.regions[0]:
                    self._pass_on(op, [c for c in channels if c.sources[0][0] is not op])
            if all([self._holds(channel, is_first_try) for channel in carried]):  # noqa: C419
                break
            is_first_try = False
        if not carried and op.name != "scf.while":
            self._pass_on(op, channels)

    def _incoming(self, channel: Channel) -> list[Extent]:
        return [self[user.operands[position]] for user, position in channel.sources]

    def _assume(self, channel: Channel, extent: Extent) -> None:
        for value in channel.values:
            self._set(value, extent)

    def _pass_on(self, op: Operation, channels: Sequence[Channel]) -> None:
        for channel in channels:
            incoming = self._incoming(channel)
            if op.name == "scf.if" and len(incoming) == 2:
                choose = functools.partial(self._on.select, self.of(op.operands[0]))
                self._assume(channel, tuple(map(choose, *incoming)))
            else:
                self._assume(channel, self.join(incoming))

    def _holds(self, channel: Channel, is_first_try: bool) -> bool:
        """Whether a trip keeps what was assumed of a value. If not, assume less."""
        value = channel.values[-1]
        old, new = self[value], self.join([self[value], self._incoming(channel)[1]])
        if [bounds[:2] for bounds in old] == [bounds[:2] for bounds in new]:
            return True
        if not is_first_try:
            cause = Cause("a value that changes from trip to trip of this loop", _place_of(value))
            new = self._lost[value] = tuple(
                a if a[:2] == b[:2] else Interval(_same(a.low, b.low), _same(a.high, b.high), cause)
                for a, b in zip(old, new)
            )
        self._assume(channel, new)
        return False

    def _widened(self, extent: Extent, lost: Extent | None) -> Extent:
        return extent if lost is None else self.join([extent, lost])

    def _trips(self, op: Operation) -> list[Interval]:
        """Of each counter of a loop."""
        lower: Sequence[Index]
        upper: Sequence[Index]
        if op.name == "scf.for":
            lower, upper = op.operands[:1], op.operands[1:2]
            if op.props.get("unsignedCmp") and not self.of(upper[0]).is_natural:
                return [Interval()]
        elif op.name == "scf.parallel":
            lower, upper = op.group("lowerBound"), op.group("upperBound")
        elif op.name == "scf.forall":
            lower = merge(op.props["staticLowerBound"], op.group("dynamicLowerBound"))
            upper = merge(op.props["staticUpperBound"], op.group("dynamicUpperBound"))
        elif op.name == "affine.for":
            first = self._extreme(op, "lowerBoundMap", op.group("lowerBoundOperands"), self._on.max)
            end = self._extreme(op, "upperBoundMap", op.group("upperBoundOperands"), self._on.min)
            return [self._counter(first, end)]
        else:
            return []
        return list(map(self._counter, map(self.of, lower), map(self.of, upper)))

    def _counter(self, first: Interval, end: Interval) -> Interval:
        return Interval(first.low, self._on.add(end, exactly(-1)).high, first.cause or end.cause)

    # Integers.

    def _number(self, op: Operation) -> Interval | None:
        on, (dialect, _, name) = self._on, op.name.partition(".")
        is_truth = op.result.type is I1
        if name == "constant":
            number = getattr(op.props["value"], "value", op.props["value"])
            return exactly(number & 1 if is_truth else number) if isinstance(number, int) else None
        if op.name == "memref.dim" and isinstance(op.operands[0].type, MemRefType):
            shape, axis = self[op.operands[0]], self.of(op.operands[1]).exact
            return shape[axis] if isinstance(axis, int) and 0 <= axis < len(shape) else None
        if op.name == "vector.vscale":
            return self._vscale
        if op.name in ("affine.apply", "affine.min", "affine.max"):
            return self._extreme(op, "map", op.operands, on.max if name == "max" else on.min)
        if dialect not in ("arith", "index") or not all(is_tracked(v.type) for v in op.operands):
            return None
        operands = list(map(self.of, op.operands))
        if name == "select":
            return on.select(*operands)
        if any(value.type is I1 for value in op.operands):
            if op.name in _UNSIGNED_CASTS:
                return operands[0]
            return _LOGICAL[name](on, *operands) if name in _LOGICAL else None
        if name in ("cmpi", "cmp"):
            return self._compare(op.props.get("predicate") or op.props["pred"], *operands)
        if op.name in _CASTS or op.name in _UNSIGNED_CASTS:
            keeps_value = op.name in _CASTS or operands[0].is_natural
            return operands[0] if keeps_value and not is_truth else None
        if name in _UNSIGNED:
            return self._unsigned(name, *operands)
        if name in ("shli", "shl", "shrsi", "shrs", "shrui", "shru"):
            return self._shift(name, *operands)
        return _SIGNED[name](on, *operands) if name in _SIGNED else None

    def _unsigned(self, name: str, left: Interval, right: Interval) -> Interval | None:
        rule, naturals = _UNSIGNED[name], [x for x in (left, right) if x.is_natural]
        # A negative size over a divisor would be refused as too large in any case.
        divides_a_size = "div" in name and left.exact is not None
        if len(naturals) == 2 or divides_a_size:
            return rule(self._on, left, right)
        if rule is Intervals.modulo:
            return rule(self._on, Interval(cause=left.cause), right)
        if rule is Intervals.min and naturals:
            return Interval(0, naturals[0].high, left.cause or right.cause)
        return None

    def _shift(self, name: str, value: Interval, count: Interval) -> Interval | None:
        bits = count.exact
        if not isinstance(bits, int) or not 0 <= bits < _NARROWEST - 1:
            return None
        if name.startswith("shl"):
            return self._on.multiply(value, exactly(1 << bits))
        is_signed = value.is_natural or name.startswith("shrs")
        return self._on.floor_divide(value, exactly(1 << bits)) if is_signed else None

    def _compare(self, predicate: str, left: Interval, right: Interval) -> Interval | None:
        on, relation = self._on, predicate[-2:]
        if None in (left.exact, right.exact):
            return Interval(0, 1, left.cause or right.cause)
        if predicate.startswith("u") and not (left.is_natural and right.is_natural):
            return None
        if relation in ("eq", "ne"):
            holds = on.differ(left, right)
        else:
            holds = on.less(left, right) if relation in ("lt", "ge") else on.less(right, left)
        return holds if relation in ("ne", "lt", "gt") else on.subtract(exactly(1), holds)

    def _extreme(
        self,
        op: Operation,
        name: str,
        operands: Sequence[Value],
        pick: Callable[[Interval, Interval], Interval],
    ) -> Interval:
        map = op.props[name]

        def bounds(expr: AffineExpr) -> Interval:
            if expr.is_constant:
                return exactly(expr.value)
            if expr.is_leaf:
                return self.of(operands[expr.value + map.dim_count * (expr.kind == "symbol")])
            return _SIGNED[expr.kind](self._on, bounds(expr.lhs), bounds(expr.rhs))

        return functools.reduce(pick, [bounds(expr) for expr in map.results])

    # Shapes.

    def _shape(self, op: Operation) -> Sequence[Interval] | None:
        (dialect, _, name), shape = op.name.partition("."), op.result.type.shape
        sizes: Sequence[Index]
        if op.name == "arith.select":
            choose = functools.partial(self._on.select, self.of(op.operands[0]))
            return list(map(choose, self[op.operands[1]], self[op.operands[2]]))
        if dialect not in ("memref", "bufferization"):
            return None
        if name in ("alloc", "alloca", "view"):
            sizes = merge(shape, op.group("sizes" if name == "view" else "dynamicSizes"))
        elif name == "realloc":
            sizes = merge(shape, op.operands[1:])
        elif name == "expand_shape":
            sizes = merge(op.props["static_output_shape"], op.group("output_shape"))
        elif name in ("subview", "reinterpret_cast"):
            box = Slice.of(op)
            kept = kept_dimensions(box.shape, shape) if name == "subview" else range(len(shape))
            if kept is None:
                return None
            sizes = [box.sizes[axis] for axis in kept]
        else:
            return self._derived_shape(op, name) if op.operands else None
        return [self._on.max(self.of(size), exactly(0)) for size in sizes]

    def _derived_shape(self, op: Operation, name: str) -> Sequence[Interval] | None:
        if not isinstance(op.operands[0].type, MemRefType):
            return None
        source = self[op.operands[0]]
        if name == "transpose":
            return [source[axis] for axis in op.props["permutation"].positions]
        if name == "collapse_shape":
            groups = ([source[axis] for axis in group] for group in op.props["reassociation"])
            return [functools.reduce(self._on.multiply, group) for group in groups]
        return source if name in _SAME_SHAPE else None


def _same(old: Size | None, new: Size | None) -> Size | None:
    return old if old == new else None


def _explained(bounds: Interval, value: Value) -> Interval:
    if bounds.exact is not None:
        return bounds._replace(cause=None)
    is_open = bounds.high is None or bounds.low is None
    return bounds._replace(cause=_cause_of(value)) if is_open and not bounds.cause else bounds


def _place_of(value: Value) -> Location | None:
    owner = value.op or value.block.parent_op
    return owner.loc if owner else None


def _cause_of(value: Value) -> Cause:
    if value.op is None:
        return Cause("a value that control flow passes on here", _place_of(value))
    is_read = value.op.name.endswith(("load", "read"))
    return Cause("data that is read here" if is_read else "a value computed here", value.op.loc)
