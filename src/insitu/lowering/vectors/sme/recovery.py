"""Finds the tiles among the fixed vectors of functions that record their `vscale`.

    vector<16x16xf32>, with a vscale of 4    =>    vector<[4]x[4]xf32>

The axes of values fall into classes that ops tie together. Those of tile-shaped accumulators and
transposes become scalable, unless something that depends on their fixed size touches them.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ....analysis.forests import find, unite
from ....dialects import arm_sme, func, vector
from ....dialects.common.slices import index_value
from ....dialects.vector import TRANSFERS
from ....dialects.vector.lengths import recorded_vscale
from ....dialects.vector.types import dimensions, is_scalable, vector_of
from ....ir import (
    CONDITIONAL,
    ELEMENTWISE,
    FOR_LOOP,
    TERMINATOR,
    Builder,
    DenseAttr,
    FunctionType,
    Operation,
    Type,
    Value,
    VectorType,
)
from ....ir.loops import carried_by
from ....targets import MOST_SCALABLE_LANES
from ..matching import values_of
from ..moves import AXIS_MOVES, followed_axes
from ..reductions import REDUCTIONS, iterators_of
from .storage import fits_no_tiles
from .transfers import LOADS_AND_STORES

_Axis = tuple[Value, int]
_Axes = Sequence[_Axis | None]  # None is an axis that is tied to nothing.
_Ties = list[tuple[_Axes, _Axes]]  # Lists of axes that run alike.

_SOURCES = ("ub.poison", "vector.create_mask", "vector.constant_mask", "vector.step")
_SEEDS = (
    *(f"vector.{name}" for name in ("outerproduct", "contract", "multi_reduction", "fma")),
    *("vector.transpose", "arith.addf", "arith.addi", *TRANSFERS),
)


def recover_tiles(module: Operation, entries: Sequence[Operation]) -> None:
    groups: dict[int, list[Operation]] = {}
    for function in func.functions(module):
        if (vscale := recorded_vscale(function)) and not func.is_external(function):
            groups.setdefault(vscale, []).append(function)
    exposed = _exposed(module, entries) if groups else set()
    for vscale, functions in groups.items():
        ends = {f: func.returns(f) for f in functions if f.props["sym_name"] not in exposed}
        returned = {function: found[0].operands for function, found in ends.items() if found}
        _Classes(functions, returned, vscale).rescale()
        for function, results in returned.items():
            types = ([value.type for value in values] for values in (function.body.args, results))
            function.props["function_type"] = FunctionType(*types)


def _exposed(module: Operation, entries: Sequence[Operation]) -> set[str]:
    """The functions whose signatures are seen by code that may have another vector length."""
    names = {entry.props["sym_name"] for entry in entries}
    for function in func.functions(module):
        own = recorded_vscale(function)
        for op in function.walk():
            if op.name == "func.constant":
                names.add(op.props["value"])
            elif op.name == "func.call" and recorded_vscale(func.callee(op)) != own:
                names.add(op.props["callee"])
    return names


def _axes(value: Value) -> list[_Axis]:
    return [(value, axis) for axis in range(len(dimensions(value.type)))]


def _pairwise(first: Sequence[Value], second: Sequence[Value]) -> _Ties:
    return [(_axes(a), _axes(b)) for a, b in zip(first, second)]


def _ties(op: Operation) -> _Ties | None:
    """None if the op may depend on its vectors' being fixed."""
    name, inputs = op.name, list(map(_axes, op.operands))
    result, mask = _axes(op.results[0]) if op.results else [], vector.mask_of(op)
    masked = _axes(mask) if mask else []
    if name in _SOURCES:
        return []
    if name == "arith.constant":
        return [] if getattr(op.props["value"], "is_splat", False) else None
    if op.has(ELEMENTWISE) or name in LOADS_AND_STORES:
        first, *others = [axes for axes in (*inputs, *map(_axes, op.results)) if axes] or [[]]
        return [(first, other) for other in others]
    if name in TRANSFERS:
        moved, order = result or inputs[0], vector.moving_axes(op.props["permutation_map"])
        masks = [masked, *map(_axes, op.group("mask"))]
        return [([moved[i] for i in order], axes) for axes in masks]
    if name in AXIS_MOVES:
        axes = followed_axes(op)
        if axes is None:
            return None
        return [(inputs[0], [None if axis is None else result[axis] for axis in axes])]
    if name == "vector.extract":
        return [(inputs[0][::-1], result[::-1])]
    if name == "vector.insert":
        return [(inputs[0][::-1], result[::-1]), (inputs[1], result)]
    if name in ("vector.interleave", "vector.deinterleave") and len(result) == 1:
        return [(result, axes) for axes in (*inputs, *map(_axes, op.results))]
    if name in REDUCTIONS:
        (*factors, kept), space = iterators_of(op), dict(enumerate(masked))
        return [
            ([space.setdefault(i, axis) for i, axis in zip(iterators, axes)], axes)
            for iterators, axes in ((kept, result), *zip((*factors, kept), inputs))
        ]
    return _ties_of_control(op)


def _passes_values_on(op: Operation) -> bool:
    return op.has(FOR_LOOP) or op.has(CONDITIONAL) or op.name in ("scf.while", "vector.mask")


def _ties_of_control(op: Operation) -> _Ties | None:
    passed = op.definition.successor_operands
    if passed and len({*op.successors}) == len(op.successors):  # Each block has one set of buffers.
        edges = [([op.operands[i] for i in passed(op, e)], b) for e, b in enumerate(op.successors)]
        return [tie for values, block in edges for tie in _pairwise(values, block.args)]
    if op.has(TERMINATOR) and not op.successors and op.parent_op:
        return [] if _passes_values_on(op.parent_op) else None
    if op.name == "scf.while":
        before, after = (region.blocks[0] for region in op.regions)
        pairs = [(op.operands, before.args), (after.terminator.operands, before.args)]
        pairs += [(before.terminator.operands[1:], op.results), (after.args, op.results)]
        return [tie for pair in pairs for tie in _pairwise(*pair)]
    if op.has(FOR_LOOP):
        return [(_axes(value), _axes(each.result)) for each in carried_by(op) for value in each]
    if not _passes_values_on(op):
        return None
    lists = [block.terminator.operands for region in op.regions for block in region.blocks]
    lists += [op.group("passthru")] if op.name == "vector.mask" else []
    return [tie for values in lists for tie in _pairwise(values, op.results)]


def _ties_of_calls(op: Operation, returned: Mapping[Operation, Sequence[Value]]) -> _Ties | None:
    if op.name == "func.call" and (callee := func.callee(op)) in returned:
        return _pairwise(op.operands, callee.body.args) + _pairwise(op.results, returned[callee])
    if op.name == "func.return" and op.parent_op and op.parent_op in returned:
        return _pairwise(op.operands, returned[op.parent_op])
    return None


def _size(axis: _Axis) -> int:
    return dimensions(axis[0].type)[axis[1]][0]


class _Classes:
    def __init__(
        self,
        functions: Sequence[Operation],
        returned: Mapping[Operation, Sequence[Value]],
        vscale: int,
    ) -> None:
        """`returned` has the functions whose signatures may change, with what one return gives."""
        self.vscale = vscale
        self.ops = [op for function in functions for op in function.walk()]
        self.parents: dict[_Axis, _Axis] = {}
        pinned: list[_Axis] = []
        for op in self.ops:
            if op.name == "func.func":
                pinned += [a for v in op.body.args if op not in returned for a in _axes(v)]
                continue
            ties = _ties_of_calls(op, returned) if op.name.startswith("func.") else _ties(op)
            if op.name in ("vector.extract", "vector.insert"):
                # A constant position may exceed the least size.
                whole = op.operands[op.name == "vector.insert"]
                places = zip(_axes(whole), vector.position(op))
                pinned += [axis for axis, index in places if isinstance(index, int) and index]
            if ties is None:
                pinned += [axis for value in values_of(op) for axis in _axes(value)]
            for first, second in (pair for lists in ties or () for pair in zip(*lists)):
                if first and second:
                    unite(self.parents, first, second)
                    pinned += [axis for axis in (first, second) if not self._can_scale(axis)]
        fixed = set(map(self.root, pinned))
        self.scaled: set[_Axis] = set()
        for tile in self._seeds():
            if fixed.isdisjoint(roots := list(map(self.root, tile))):
                self.scaled.update(roots)

    def _can_scale(self, axis: _Axis) -> bool:
        lanes, rest = divmod(_size(axis), self.vscale)
        return not rest and lanes <= MOST_SCALABLE_LANES

    def root(self, axis: _Axis) -> _Axis:
        return find(self.parents, axis)

    def _seeds(self) -> Iterator[list[_Axis]]:
        for op in (op for op in self.ops if op.name in _SEEDS):
            value = op.operands[0] if op.name == TRANSFERS[1] else op.result
            type, order = value.type, op.props.get("permutation_map")
            if not isinstance(type, VectorType) or is_scalable(type):
                continue
            adds_product = any(v.defined_by("arith.mulf", "arith.muli") for v in op.operands)
            if op.name.startswith("arith.") and not adds_product:
                continue
            if order and (not order.positions or [*order.positions] == sorted(order.positions)):
                continue
            axes = [axis for axis in _axes(value) if _size(axis) > 1]
            if len(axes) == 2 and type.element in arm_sme.ELEMENTS:
                side = arm_sme.side(type.element) * self.vscale
                if all(_size(axis) % side == 0 for axis in axes):
                    yield axes

    def _rescaled(self, value: Value) -> Type:
        flags = [self.root(axis) in self.scaled for axis in _axes(value)]
        if not any(flags):
            return value.type
        sizes = zip(value.type.static_shape, flags)
        dims = [(size // self.vscale if flag else size, flag) for size, flag in sizes]
        return vector_of(dims, value.type.element)

    def rescale(self) -> None:
        blocks = [block for op in self.ops for region in op.regions for block in region.blocks]
        values = [v for op in self.ops for v in op.results] + [v for b in blocks for v in b.args]
        while unfit := [
            v for v in values if (type := self._rescaled(v)) is not v.type and fits_no_tiles(type)
        ]:
            self.scaled -= {self.root(axis) for value in unfit for axis in _axes(value)}
        for value in values:
            value.type = self._rescaled(value)
        for op in self.ops:
            if op.name == "arith.constant" and is_scalable(op.result.type):
                op.props["value"] = DenseAttr(op.props["value"].data, op.result.type)
            elif op.name == "vector.constant_mask" and any(
                self.root(a) in self.scaled for a in _axes(op.result)
            ):
                builder = Builder.before(op)
                limits = [index_value(builder, size) for size in op.props["mask_dim_sizes"]]
                op.replace_with([builder.value("vector.create_mask", limits, op.result.type)])
