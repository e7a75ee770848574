"""The array builder that importers share. It writes StableHLO, with NumPy's broadcasting.

It works out result types, with static or dynamic sizes. What does not fit is an error at compile
time where the sizes are static, and else an assertion.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from .. import ir
from ..dialects import arith, tensor
from ..dialects.arith import compare
from ..dialects.common.slices import Index, index_value, split
from ..dialects.complex import part_of
from ..dialects.stablehlo.elementwise import kind_of
from ..ir import Block, Builder, DenseAttr, Operation, Region, TensorType, Type, Value
from ..simplify.folds.matching import is_size_of


class Range(NamedTuple):
    lowest: float
    highest: float


def value_range(element: Type) -> Range:
    if isinstance(element, ir.FloatType | ir.ComplexType):
        return Range(float("-inf"), float("inf"))
    width = ir.bit_width(element)
    lowest = -(1 << width - 1) if kind_of(element) == "s" else 0
    return Range(lowest, lowest + (1 << width) - 1)


class Arrays(Builder):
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
        if name in ("abs", "real", "imag", "complex"):
            part = part_of(first.type.element)
            element = ir.ComplexType(part) if name == "complex" else part
            return self.value(f"stablehlo.{name}", values, TensorType(split(sizes)[0], element))
        return self.make(name, values, split(sizes)[0])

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

    def reduce(self, name: str, value: Value, dimensions: Sequence[int]) -> Value:
        kept = (size for axis, size in enumerate(value.type.shape) if axis not in dimensions)
        return self.combine("reduce", name, value, kept, dimensions=tuple(sorted(dimensions)))

    def combine(
        self, op: str, name: str, value: Value, shape: Iterable[int | None], **props: Any
    ) -> Value:
        """A "reduce" or "reduce_window" whose region has one op, "add" or "maximum"."""
        element = value.type.element
        start = self.scalar(0 if name == "add" else value_range(element).lowest, element)
        inner = self.inside(block := Block([start.type, start.type]))
        inner.op("stablehlo.return", [inner.value(f"stablehlo.{name}", block.args, start.type)])
        type, regions = TensorType(shape, element), [Region([block])]
        return self.value(f"stablehlo.{op}", [[value], [start]], type, regions=regions, **props)

    def mean(self, value: Value, reduced: Sequence[int]) -> Value:
        """Integers are summed in 64 bits, and their mean is rounded towards zero."""
        if isinstance(element := value.type.element, ir.IntegerType):
            value = self.convert(value, ir.IntegerType(64, element.signedness))
        sizes, total = self.sizes(value), self.reduce("add", self.widened(value), reduced)
        count = self.product(sizes[axis] for axis in reduced)
        if isinstance(count, int):
            return self.apply("divide", total, count)
        number = self.value("arith.index_cast", [index_value(self, count)], ir.I64)
        divisor = self.value("tensor.from_elements", [number], TensorType((), ir.I64))
        return self.apply("divide", total, self.convert(divisor, total.type.element))

    # Shapes.

    def sizes(self, value: Value) -> list[Index]:
        return tensor.sizes(self, value)

    def product(self, sizes: Iterable[Index]) -> Index:
        total: Index = 1
        for size in sizes:
            if isinstance(total, int) and isinstance(size, int):
                total *= size
            else:
                total = arith.combine(self, "muli", total, size)
        return total

    def require(self, condition: Value, message: str) -> None:
        self.op("cf.assert", [condition], msg=f"{self.source.name} {message}")

    def require_equal(self, left: Index, right: Index, what: str) -> None:
        if not (isinstance(left, int) and isinstance(right, int)):
            self.require(compare(self, "eq", left, right), f"has {what} that differ")
        elif left != right:
            raise self.source.error(f"has {what} that differ: {left} and {right}")

    def common_sizes(self, left: Sequence[Index], right: Sequence[Index]) -> list[Index]:
        rank = max(len(left), len(right))
        ones: list[Index] = [1] * rank
        pairs = list(zip([*ones[len(left) :], *left], [*ones[len(right) :], *right]))
        if any(isinstance(a, int) and isinstance(b, int) and 1 != a != b != 1 for a, b in pairs):
            shapes = (str(list(split(sizes)[0])).replace("None", "?") for sizes in (left, right))
            raise self.source.error(f"cannot broadcast the shapes {' and '.join(shapes)} together")
        return [self._common_size(axis, *pair) for axis, pair in enumerate(pairs)]

    def _common_size(self, axis: int, left: Index, right: Index) -> Index:
        if left == right or right == 1:
            return left
        if left == 1:
            return right
        if isinstance(right, int):
            left, right = right, left
        assert isinstance(right, Value)
        if isinstance(left, Value):
            left = self.value("arith.select", [compare(self, "eq", left, 1), right, left])
        fits = arith.combine(self, "ori", *(compare(self, "eq", right, n) for n in (1, left)))
        self.require(fits, f"cannot broadcast its operands along axis {axis}")
        return left

    def broadcast(
        self, value: Value, sizes: Sequence[Index], along: Sequence[int] | None = None
    ) -> Value:
        """The axes of `value` become those of `along`, by default the last ones."""
        rank = value.type.rank
        dimensions = tuple(range(len(sizes) - rank, len(sizes)) if along is None else along)
        if rank == len(sizes) and all(is_size_of(size, value, i) for i, size in enumerate(sizes)):
            return value
        return self._resized("broadcast_in_dim", value, sizes, broadcast_dimensions=dimensions)

    def reshape(self, value: Value, sizes: Sequence[Index]) -> Value:
        return self._resized("reshape", value, sizes)

    def _resized(self, name: str, value: Value, sizes: Sequence[Index], **props: Any) -> Value:
        type = value.type.with_shape(split(sizes)[0])
        if type.is_static and (value.type.is_static or not sizes):
            return self.value(f"stablehlo.{name}", [value], type, **props)
        entries = [index_value(self, size) for size in sizes]
        listed = self.value("tensor.from_elements", entries, TensorType([len(sizes)], ir.INDEX))
        return self.value(f"stablehlo.dynamic_{name}", [value, listed], type, **props)
