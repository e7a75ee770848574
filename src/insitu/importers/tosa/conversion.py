"""Gives each rule the arrays for its op's operands, and holds its results against their types.

The old ops stay until all are lowered, and each of their results has an array. So an open size is
known to be the same from layer to layer, and constants are known by value.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ... import ir
from ...analysis.indices import Size, folded
from ...dialects import func, tensor
from ...dialects.stablehlo.declaring import short_name
from ...dialects.tosa.shapes import shape_rank
from ...interpret.values import Array as NumPy
from ...interpret.values import to_attribute
from ...ir import Block, Operation, TensorType, Type, TypedAttr, Value
from ..arrays import Array
from ..arrays.array import static
from ..arrays.folding import Folding, Known
from ..layers.fixed_point import Range
from ..tables import Table
from .types import held, held_as, is_float, is_integer, written

Shape = tuple[Size, ...]

_RULES = Table()
# A rule gets the `Site`, an array or a shape for each operand, and the properties as keywords.
rule = _RULES.rule
_KINDS = {"floats": is_float, "integers": is_integer}


class _Builder(Folding):
    """It names no resource, since the file may have one of any name."""

    __slots__ = ("written",)

    def __init__(self, module: Operation) -> None:
        super().__init__(module)
        # By the `id` of their entries, which stay alive: constants that need no second copy.
        self.written: dict[int, tuple[NumPy, TypedAttr]] = {}

    def attribute(self, data: NumPy, type: TensorType) -> TypedAttr:
        found = self.written.get(id(data))
        return found[1] if found and found[1].type is type else to_attribute(data, type)


class Site:
    """One op that is being lowered."""

    def __init__(self, conversion: _Conversion, op: Operation) -> None:
        self.op, self.name, self.require = op, short_name(op), op.require
        self.builder, self.emit = conversion.builder, conversion.emit
        self.ranges = conversion.ranges

    @property
    def element(self) -> Type:
        """That of the first result, as it is held."""
        return held_as(self.op.results[0].type.element)

    def require_kind(self, kind: str, *arrays: Array) -> None:
        for x in arrays:
            self.require(_KINDS[kind](x), f"takes {kind}, not '{x.element}'")

    def require_alike(self, *arrays: Array) -> None:
        self.require(len({x.element for x in arrays}) == 1, "needs operands of one element type")

    def require_at_most(self, low: Size, high: Size, message: str) -> None:
        if isinstance(room := folded(high - low), int):
            self.require(room >= 0, message)
        else:
            self.builder.require(self.builder.array(room, ir.INDEX) >= 0, message)

    def integers(self, entries: Array | Shape, what: str) -> list[int]:
        found = entries.entries.ravel().tolist() if isinstance(entries, Known) else entries
        if isinstance(found, Array) or not all(isinstance(entry, int) for entry in found):
            raise self.op.error(f"needs {what} that is known at compile time")
        return [entry for entry in found if isinstance(entry, int)]


def is_zero(x: Array) -> bool:
    return isinstance(x, Known) and not x.entries.any()


def _has_bits(element: Type) -> bool:
    return not isinstance(element, ir.IntegerType) or element.width > 0


def _is_tosa(op: Operation) -> bool:
    return op.name.startswith("tosa.")


class _Conversion:
    def __init__(self, module: Operation) -> None:
        self.builder = _Builder(module)
        self.ranges: dict[Value, Range] = {}  # Of sums, for each index along the last axis.
        self._lowered: dict[Value, Array | Shape] = {}
        self._old: list[Operation] = []

    def lower(self, ops: Sequence[Operation]) -> None:
        builder = self.builder
        for op in ops:
            if _is_tosa(op):
                builder.block, builder.anchor, builder.loc, builder.source = (
                    op.block,
                    op,
                    op.loc,
                    op,
                )
                self._lower(op)
                continue
            outer = builder.function
            if op.name == "func.func" and not func.is_external(op):
                builder.function = op
            for block in (block for region in op.regions for block in region.blocks):
                with builder.within(block):
                    self.lower(block.ops)
            builder.function = outer

    def _lower(self, op: Operation) -> None:
        is_placed = (self.builder.function.name == "func.func") != (op.name == "tosa.variable")
        op.require(is_placed, "is misplaced: variables stand in a module, other ops in a function")
        has_bits = all(_has_bits(x.type.element) for x in (*op.operands, *op.results))
        op.require(has_bits, "cannot have elements of no bits")
        operands = list(map(self._operand, op.operands))
        for (name, kind), x in zip(op.definition.operands.items(), operands):
            if isinstance(x, Array) and not kind.accepts(TensorType(static(x.shape), x.element)):
                raise op.error(f"needs a {kind.description} as '{name}'")
        found = _RULES[short_name(op)](Site(self, op), *operands, **op.props)
        self._record(op.results, found if isinstance(found, list) else [found])
        self._old.append(op)

    def _operand(self, value: Value) -> Any:
        if value in self._lowered:
            return self._lowered[value]
        if isinstance(value.type, ir.IntegerType):
            return held(self.builder.from_scalar(value))
        if not isinstance(value.type, TensorType):
            message = f"takes only ranked tensors from outside of TOSA, not '{value.type}'"
            raise self.builder.source.error(message)
        return held(self.builder.wrap(value))

    def _record(self, values: Sequence[Value], found: Sequence[Array | Shape]) -> None:
        for value, x in zip(values, found, strict=True):
            x = self._lowered[value] = self._fitted(x, value.type)
            if all(_is_tosa(user) for user in value.users()):
                continue
            if not isinstance(x, Array):
                raise self.builder.source.error("gives a shape, which only TOSA's ops can take")
            x = written(x, value.type.element)
            is_tensor = isinstance(value.type, ir.BaseTensorType)
            new = tensor.cast(self.builder, x.value, value.type) if is_tensor else x.scalar()
            value.replace_uses(new, lambda user: not _is_tosa(user))

    def _fitted(self, x: Array | Shape, type: Type) -> Array | Shape:
        """With the sizes that its type states, which are checked."""
        error = self.builder.source.error
        if not isinstance(x, Array):
            if len(x) != shape_rank(type):
                raise error(f"gives {len(x)} sizes, but its result has the type '{type}'")
            return tuple(map(folded, x))
        shape = static(x.shape) if ir.is_unranked(type) else type.shape
        differ = (None not in pair and pair[0] != pair[1] for pair in zip(shape, static(x.shape)))
        if x.element is not held_as(type.element) or len(shape) != x.ndim or any(differ):
            given = TensorType(static(x.shape), x.element)
            raise error(f"gives '{given}' where its type says '{type}'")
        sizes = tuple(ours if n is None else n for n, ours in zip(shape, x.shape))
        return x if sizes == x.shape else x.with_shape(sizes)

    def emit(self, block: Block, arguments: Sequence[Array]) -> list[Array]:
        """Moves the ops of a region to the builder's place. Returns what they yield."""
        builder = self.builder
        self._record(block.args, arguments)
        place = builder.block, builder.anchor, builder.loc, builder.source
        *ops, end = block.ops
        block.move_ops_to(builder.block, builder.anchor)
        self.lower(ops)
        builder.block, builder.anchor, builder.loc, builder.source = place
        yielded = list(map(self._operand, end.operands))
        end.erase()
        return yielded

    def finish(self) -> None:
        for op in self._old:
            op.set_operands([])
        for op in self._old:
            op.erase()


def lower_to_stablehlo(module: Operation) -> None:
    conversion = _Conversion(module)
    conversion.lower(module.body.ops)
    conversion.finish()
