"""A builder of StableHLO ops that works out their types, and broadcasts as NumPy does."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from ... import ir, limits
from ...dialects import arith, tensor
from ...dialects.common.slices import Index, index_value
from ...ir import Block, Builder, DenseAttr, Operation, Region, TensorType, Type, Value

Rule = Callable[["Hlo", Operation], Value]


def static_sizes(sizes: Iterable[Index]) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in sizes]


def known_integers(value: Value) -> list[int] | None:
    op = value.defined_by("stablehlo.constant", "arith.constant")
    if op is None:
        return None
    attribute, count = op.props["value"], value.type.element_count
    if count > 2 * limits.RANK:  # The longest list has two paddings for each axis.
        raise op.error(f"lists {count} sizes or axes, but the limit on rank is {limits.RANK}")
    if isinstance(attribute, ir.DenseResourceAttr) and attribute.resource.data is not None:
        attribute = DenseAttr(bytes(attribute.resource.data), attribute.type)
    return [int(n.real) for n in attribute.values()] if isinstance(attribute, DenseAttr) else None


def integers(op: Operation, name: str) -> list[int]:
    """The elements of an operand that has to be a constant."""
    found = known_integers(op.operand(name))
    if found is None:
        raise op.error(f"is supported only if '{name}' is a constant")
    return found


def axes(op: Operation, name: str, rank: int) -> list[int]:
    """Distinct axes, of which negative ones count from the end."""
    given = integers(op, name)
    found = [axis % rank for axis in given if -rank <= axis < rank]
    if len(set(found)) != len(given):
        raise op.error(f"needs distinct axes of a tensor of rank {rank} in '{name}', not {given}")
    return found


def lowest(element: Type) -> int | float:
    if isinstance(element, ir.IntegerType):
        return 0 if element.signedness == "u" or element is ir.I1 else -(1 << element.width - 1)
    return float("-inf")


class Hlo(Builder):
    """Errors are told as those of `source`, the op that is being lowered."""

    __slots__ = ("source",)
    source: Operation

    @classmethod
    def lowering(cls, op: Operation) -> Self:
        builder = cls.before(op)
        builder.source = op
        return builder

    def make(
        self, name: str, operands: Sequence[Value], shape: Iterable[int | None], **props: Any
    ) -> Value:
        """An op whose result has the element type of its last operand."""
        type = TensorType(shape, operands[-1].type.element)
        return self.value(f"stablehlo.{name}", operands, type, **props)

    def apply(self, name: str, *operands: Value | int | float) -> Value:
        """An elementwise op. Numbers take the element type of the first tensor."""
        first = next(operand for operand in operands if isinstance(operand, Value))
        values = [x if isinstance(x, Value) else self.scalar(x, first.type) for x in operands]
        sizes = self.sizes(values[0])
        for value in values[1:]:
            sizes = self.common_sizes(sizes, self.sizes(value))
        values = [self.broadcast(value, sizes) for value in values]
        return self.make(name, values, static_sizes(sizes))

    def scalar(self, number: int | float, like: Type) -> Value:
        type = TensorType((), like.element)
        return self.value("stablehlo.constant", value=DenseAttr.from_values([number], type))

    def convert(self, value: Value, element: Type, name: str = "convert") -> Value:
        if value.type.element is element:
            return value
        return self.value(f"stablehlo.{name}", [value], value.type.with_element(element))

    def widened(self, value: Value) -> Value:
        """Sums of half-precision floats are made in f32."""
        element = value.type.element
        is_narrow = isinstance(element, ir.FloatType) and element.width < 32
        return self.convert(value, ir.F32) if is_narrow else value

    def combiner(self, name: str, element: Type) -> list[Region]:
        type = TensorType((), element)
        inner = self.inside(block := Block([type, type]))
        inner.op("stablehlo.return", [inner.value(f"stablehlo.{name}", block.args, type)])
        return [Region([block])]

    def reduce(self, name: str, value: Value, dimensions: Sequence[int]) -> Value:
        """`name` is "add" or "maximum"."""
        element = value.type.element
        start = self.scalar(0 if name == "add" else lowest(element), element)
        kept = (size for axis, size in enumerate(value.type.shape) if axis not in dimensions)
        return self.value(
            "stablehlo.reduce",
            [[value], [start]],
            TensorType(kept, element),
            regions=self.combiner(name, element),
            dimensions=tuple(sorted(dimensions)),
        )

    # Shapes.

    def sizes(self, value: Value) -> list[Index]:
        return tensor.sizes(self, value)

    def product(self, sizes: Iterable[Index]) -> Index:
        total: Index = 1
        for size in sizes:
            if isinstance(total, int) and isinstance(size, int):
                total *= size
            else:
                total = self.value("arith.muli", [index_value(self, n) for n in (total, size)])
        return total

    def equal(self, left: Index, right: Index) -> Value:
        operands = [index_value(self, size) for size in (left, right)]
        return self.value("arith.cmpi", operands, predicate="eq")

    def require(self, condition: Value, message: str) -> None:
        self.op("cf.assert", [condition], msg=f"{self.source.name} {message}")

    def require_equal(self, left: Index, right: Index, what: str) -> None:
        if not (isinstance(left, int) and isinstance(right, int)):
            self.require(self.equal(left, right), f"has {what} that differ")
        elif left != right:
            raise self.source.error(f"has {what} that differ: {left} and {right}")

    def common_sizes(self, left: Sequence[Index], right: Sequence[Index]) -> list[Index]:
        rank = max(len(left), len(right))
        ones: list[Index] = [1] * rank
        pairs = list(zip([*ones[len(left) :], *left], [*ones[len(right) :], *right]))
        if any(isinstance(a, int) and isinstance(b, int) and 1 != a != b != 1 for a, b in pairs):
            shapes = " and ".join(str(static_sizes(s)).replace("None", "?") for s in (left, right))
            raise self.source.error(f"cannot broadcast the shapes {shapes} together")
        return [self._common_size(a, b) for a, b in pairs]

    def _common_size(self, left: Index, right: Index) -> Index:
        if left == right or right == 1:
            return left
        if left == 1:
            return right
        if isinstance(right, int):
            left, right = right, left
        assert isinstance(right, Value)
        if isinstance(left, Value):
            left = self.value("arith.select", [self.equal(left, 1), right, left])
        fits = self.value("arith.ori", [self.equal(right, 1), self.equal(right, left)])
        self.require(fits, "cannot broadcast the shapes of its operands together")
        return left

    def broadcast(
        self, value: Value, sizes: Sequence[Index], along: Sequence[int] | None = None
    ) -> Value:
        """The axes of `value` become those of `along`, by default the last ones."""
        shape, rank = static_sizes(sizes), value.type.rank
        dimensions = tuple(range(len(sizes) - rank, len(sizes)) if along is None else along)
        if rank == len(sizes) and all(_is_size(size, value, i) for i, size in enumerate(sizes)):
            return value
        return self._resized(
            "broadcast_in_dim", value, sizes, shape, broadcast_dimensions=dimensions
        )

    def reshape(self, value: Value, sizes: Sequence[Index]) -> Value:
        return self._resized("reshape", value, sizes, static_sizes(sizes))

    def _resized(
        self, name: str, value: Value, sizes: Sequence[Index], shape: list[int | None], **props: Any
    ) -> Value:
        type = value.type.with_shape(shape)
        if type.is_static and (value.type.is_static or not sizes):
            return self.value(f"stablehlo.{name}", [value], type, **props)
        entries = [index_value(self, size) for size in sizes]
        listed = self.value("tensor.from_elements", entries, TensorType([len(sizes)], ir.INDEX))
        return self.value(f"stablehlo.dynamic_{name}", [value, listed], type, **props)


def _is_size(size: Index, value: Value, axis: int) -> bool:
    if isinstance(size, int):
        return size == value.type.shape[axis]
    dim = size.defined_by("tensor.dim")
    position = dim and dim.operands[0] is value and arith.constant_attr(dim.operands[1])
    return position is ir.IntegerAttr(axis, ir.INDEX)
