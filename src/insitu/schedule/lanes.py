"""The body of a structured op, computed for many iterations at once.

A value that is the same in every lane stays a scalar until a vector op needs it.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence, Set

from ..dialects import affine, arith, tensor, vector
from ..dialects.common.slices import index_value
from ..dialects.insitu import FIXED_LANES, IN_BOUNDS
from ..dialects.vector.lengths import FALLIBLE
from ..dialects.vector.types import Dimension, vector_of
from ..ir import (
    BF16,
    ELEMENTWISE,
    F16,
    F32,
    F64,
    I1,
    I8,
    I16,
    I32,
    I64,
    INDEX,
    PURE,
    AffineMap,
    Block,
    Builder,
    IntegerType,
    Operation,
    TensorType,
    Type,
    Value,
    VectorType,
)
from .nest import Nest, body_ops
from .shaped import size_of

ELEMENTS = frozenset({I1, I8, I16, I32, I64, INDEX, F16, BF16, F32, F64})


def obstacle(op: Operation) -> str | None:
    """Why the body of a structured op has no vector form."""
    body, elements = op.body, ELEMENTS
    if any(FIXED_LANES in inner.attrs for inner in body_ops(op)) and _streams_wide_integers(op):
        elements |= {IntegerType(128)}
    for value in (*body.args, *body.terminator.operands):
        if value.type not in elements:
            return f"vectors of {value.type} are not supported"
    for inner in body_ops(op):
        operands = inner.operands
        if inner.name == "tensor.extract":
            source, *operands = operands
            if not isinstance(source.type, TensorType) or source.type.encoding:
                return "its body reads a tensor that is not dense"
        elif inner.name not in ("arith.constant", "linalg.index", "affine.apply") and not (
            inner.has(ELEMENTWISE) and inner.has(PURE) and not inner.regions
        ):
            return f"'{inner.name}' in its body has no vector form"
        if any(value.type not in elements for value in (*operands, *inner.results)):
            return f"'{inner.name}' in its body has a type that vectors cannot hold"
    return None


def is_lanewise(op: Operation) -> bool:
    """Whether an op on scalars is also one on vectors of them."""
    is_held = all(value.type in ELEMENTS for value in (*op.operands, *op.results))
    return is_held and op.has(ELEMENTWISE) and op.has(PURE) and not op.regions


def _streams_wide_integers(op: Operation) -> bool:
    """Whether no i128 will be packed or accumulated, by ops that have no vector form."""
    nest = Nest(op)
    wide = (i for i, value in enumerate(op.body.args) if value.type is IntegerType(128))
    return not nest.reductions or all(nest.visits_once(nest.maps[i]) for i in wide)


class Lanes:
    """The vectors of one op. `dims` has a dimension for each loop that they span, in order.

    The `ragged` loops are masked. With `flat`, arithmetic sees the last two dimensions as one.
    """

    def __init__(
        self,
        builder: Builder,
        nest: Nest,
        dims: Mapping[int, Dimension],
        ragged: Set[int],
        flat: bool = False,
    ) -> None:
        self.builder = builder
        self.nest = nest
        self.dims = dims
        self.values: dict[Value, Value] = {}
        self.ragged = ragged
        self.point: Mapping[int, int] = {}  # Where the loops that are unrolled stand.
        self._is_flat = flat and len(dims) > 1 and not any(flag for _, flag in dims.values())
        self._spread: dict[Value, Value] = {}
        self._masks: dict[tuple[int, ...], Value] = {}
        self._indices: dict[int, Value] = {}
        # Index vectors that count up along a loop from a scalar.
        self._ramps: dict[Value, tuple[int, Value]] = {}
        self._descents: dict[Value, Value] = {}  # Those that count down, if there is one loop.

    def type(self, element: Type, loops: Sequence[int] | None = None) -> VectorType:
        return vector_of([self.dims[i] for i in (self.dims if loops is None else loops)], element)

    def index(self, constant: int) -> Value:
        if constant not in self._indices:
            self._indices[constant] = index_value(self.builder, constant)
        return self._indices[constant]

    def mask(self, loops: Sequence[int]) -> Value | None:
        """Which lanes stand for real iterations, or None if all do."""
        if self.ragged.isdisjoint(loops):
            return None
        if (key := tuple(loops)) not in self._masks:
            builder = self.builder
            sizes = [index_value(builder, self.nest.size(builder, loop)) for loop in loops]
            self._masks[key] = builder.value("vector.create_mask", sizes, self.type(I1, loops))
        return self._masks[key]

    def get(self, value: Value) -> Value:
        return self.values.get(value, value)

    def spread(self, value: Value) -> Value:
        """`value` in every lane, if it is a scalar."""
        if isinstance(value.type, VectorType) or not self.dims:
            return value
        if value not in self._spread:
            type = self.type(value.type)
            self._spread[value] = self.builder.value("vector.broadcast", [value], type)
        return self._spread[value]

    def or_else(self, value: Value, idle: Value) -> Value:
        """`value`, with `idle` in the lanes that are masked off."""
        mask = self.mask(list(self.dims))
        return self.builder.value("arith.select", [mask, value, idle]) if mask else value

    def load(
        self,
        source: Value,
        indices: Sequence[Value],
        axes: Mapping[int, int],
        loops: Sequence[int],
    ) -> Value:
        """A vector over `loops`, each of which runs along an axis of `source` or repeats."""
        builder, element = self.builder, source.type.element
        if not axes:
            name = "tensor.extract" if isinstance(source.type, TensorType) else "memref.load"
            return builder.value(name, [source, indices])
        padding = builder.value("ub.poison", (), element)
        type = self.type(element, loops)
        layout = self._layout(source, axes, loops)
        return vector.transfer_read(builder, source, indices, type, padding, *layout)

    def store(
        self,
        value: Value,
        dest: Value,
        indices: Sequence[Value],
        axes: Mapping[int, int],
        loops: Sequence[int],
    ) -> Operation:
        if not axes:
            name = "tensor.insert" if isinstance(dest.type, TensorType) else "memref.store"
            return self.builder.op(name, [value, dest, indices])
        layout = self._layout(dest, axes, loops)
        return vector.transfer_write(self.builder, value, dest, indices, *layout)

    def _layout(
        self, base: Value, axes: Mapping[int, int], loops: Sequence[int]
    ) -> tuple[AffineMap, list[bool], Value | None]:
        map = _permutation(base.type.rank, tuple(axes.get(loop) for loop in loops))
        return map, [True] * len(loops), self.mask(sorted(axes, key=axes.__getitem__))

    def compute(self, op: Operation) -> None:
        """Give the results of one op of the body their values."""
        operands = [self.get(operand) for operand in op.operands]
        if op.name == "linalg.index":
            results = [self._counter(op.props["dim"])]
        elif not any(isinstance(operand.type, VectorType) for operand in operands):
            results = self.builder.insert(op.clone(dict(zip(op.operands, operands)))).results
        elif op.name == "tensor.extract":
            results = [self._extract(operands[0], operands[1:])]
        elif op.name == IN_BOUNDS and operands[0] in self._ramps and operands[1].type is INDEX:
            results = [self._checked_ramp(op, *operands)]
        elif op.name == "affine.apply":
            results = [self._affine(op.props["map"], operands)]
        else:
            results = self._elementwise(op, operands)
        self.values.update(zip(op.results, results))

    def multiply_add(self, product: Operation, addend: Value) -> Value:
        operands = [self.get(value) for value in (*product.operands, addend)]
        return self.builder.value("vector.fma", list(map(self.spread, operands)))

    def _elementwise(self, op: Operation, operands: list[Value]) -> list[Value]:
        builder, vectors = self.builder, list(map(self.spread, operands))
        if op.name in FALLIBLE and self.ragged:
            one = arith.constant(builder, 1, vectors[1].type)
            vectors[:] = [self.or_else(operand, one) for operand in vectors]
        types = [self.type(result.type) for result in op.results]
        if self._is_flat:
            return self._on_flat_rows(op, vectors, types)
        wide = builder.insert(Operation(op.definition, vectors, types, dict(op.props), op.loc))
        if op.name == "arith.addi":
            for ramp, shift in (operands, operands[::-1]):
                if ramp in self._ramps and shift.type is INDEX:
                    loop, start = self._ramps[ramp]
                    self._ramps[wide.result] = loop, builder.value("arith.addi", [start, shift])
        if op.name == "arith.subi" and operands[1] in self._ramps and operands[0].type is INDEX:
            start = self._ramps[operands[1]][1]
            self._descents[wide.result] = builder.value("arith.subi", [operands[0], start])
        return wide.results

    def _checked_ramp(self, op: Operation, ramp: Value, last: Value) -> Value:
        """One test of the first lane, with room for the others, so the read stays a plain load."""
        builder, (loop, start) = self.builder, self._ramps[ramp]
        count = index_value(builder, self.nest.size(builder, loop))
        extent = builder.value("arith.addi", [last, self.index(1)])
        room = builder.value("arith.subi", [extent, count])
        start = builder.insert(op.clone(dict(zip(op.operands, (start, room))))).result
        checked = builder.value("arith.addi", [self._counter(loop), self.spread(start)])
        self._ramps[checked] = loop, start
        return checked

    def _on_flat_rows(
        self, op: Operation, vectors: list[Value], types: list[VectorType]
    ) -> list[Value]:
        def flat(type: Type) -> VectorType:
            *outer, rows, lanes = type.static_shape
            return VectorType([*outer, rows * lanes], type.element)

        builder = self.builder
        operands = [builder.value("vector.shape_cast", [v], flat(v.type)) for v in vectors]
        wide = Operation(op.definition, operands, map(flat, types), dict(op.props), op.loc)
        pairs = zip(builder.insert(wide).results, types)
        return [builder.value("vector.shape_cast", [result], type) for result, type in pairs]

    def _counter(self, loop: int) -> Value:
        if loop not in self.dims:
            return self.index(self.point.get(loop, 0))
        builder = self.builder
        counter = builder.value("vector.step", (), self.type(INDEX, [loop]))
        order = [*(other for other in self.dims if other != loop), loop]
        if len(order) > 1:
            counter = builder.value("vector.broadcast", [counter], self.type(INDEX, order))
        if order != list(self.dims):
            permutation = tuple(order.index(other) for other in self.dims)
            type = self.type(INDEX)
            counter = builder.value("vector.transpose", [counter], type, permutation=permutation)
        self._ramps[counter] = loop, self.index(0)
        return counter

    def _affine(self, map: AffineMap, operands: list[Value]) -> Value:
        """Expand the map into scalar ops in a scratch block, and compute those."""
        inputs = AffineMap.identity(map.input_count).results
        expr = map.results[0].substitute(inputs, inputs[map.dim_count :])
        block = Block([INDEX] * len(operands))
        result = affine.expand(Builder(block, None, self.builder.loc), expr, block.args)
        self.values.update(zip(block.args, operands))
        for op in block.ops:
            self.compute(op)
        return self.get(result)

    def _extract(self, source: Value, indices: list[Value]) -> Value:
        varying = [i for i, index in enumerate(indices) if isinstance(index.type, VectorType)]
        ramps = {i: self._ramps[indices[i]] for i in varying if indices[i] in self._ramps}
        axes = {loop: axis for axis, (loop, _) in ramps.items()}
        if len(axes) == len(varying):
            starts = [ramps[i][1] if i in ramps else index for i, index in enumerate(indices)]
            return self.load(source, starts, axes, list(self.dims))
        if len(varying) == 1 and (row := self._backwards(source, indices, varying[0])):
            return row
        if varying != [len(indices) - 1]:
            source, indices = self._flatten(source, indices)
        builder, type = self.builder, self.type(source.type.element)
        mask = self.mask(list(self.dims)) or arith.constant(builder, 1, self.type(I1))
        starts = [*indices[:-1], self.index(0)]
        idle = arith.constant(builder, 0, type)
        return builder.value("vector.gather", [source, starts, indices[-1], mask, idle], type)

    def _backwards(self, source: Value, indices: list[Value], axis: int) -> Value | None:
        """A load and a reversal of its lanes, if the index counts down along whole vectors."""
        (loop, (size, is_scalable)), *others = self.dims.items()
        if others or is_scalable or self.ragged or indices[axis] not in self._descents:
            return None
        builder, starts = self.builder, list(indices)
        highest = self._descents[indices[axis]]
        starts[axis] = builder.value("arith.subi", [highest, self.index(size - 1)])
        row = self.load(source, starts, {loop: axis}, [loop])
        return builder.value("vector.shuffle", [row, row], row.type, mask=tuple(range(size))[::-1])

    def _flatten(self, source: Value, indices: list[Value]) -> tuple[Value, list[Value]]:
        """A gather runs along one axis, so see the source as having only one."""
        builder, type = self.builder, source.type
        offset = self.spread(indices[0])
        for axis, index in enumerate(indices[1:], 1):
            size = self.spread(index_value(builder, size_of(builder, source, axis)))
            offset = builder.value("arith.muli", [offset, size])
            offset = builder.value("arith.addi", [offset, self.spread(index)])
        # Beside the source's definition, since a reshape may copy, and so belongs outside loops.
        anchor = source.op.next if source.op else source.block.first
        home = Builder(source.block, anchor, builder.loc)
        return tensor.collapse(home, source, (tuple(range(type.rank)),)), [offset]


@functools.cache
def _permutation(rank: int, axes: tuple[int | None, ...]) -> AffineMap:
    dims = AffineMap.identity(rank).results
    return AffineMap(rank, 0, [0 if axis is None else dims[axis] for axis in axes])
