"""Where the ops on arrays go. It makes arrays and sizes, and checks that sizes fit.

What does not fit is an error at compile time where the sizes are static, and else an assertion.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, Self

from ... import ir
from ...analysis.indices import Compound, Linear, Size, folded, symbol
from ...dialects import affine, arith, tensor
from ...dialects.common.slices import Index, index_value
from ...errors import CompileError
from ...ir import Block, Builder, DenseAttr, Operation, TensorType, Type, Value
from ...ir.affine import constant, dim
from ...ir.loops import Extent
from ..index_checks import CHECKS_INDEX
from .array import Array, Operand, static
from .elements import element_of, promoted, real_type

_TO_REAL = ("abs", "real", "imag")


class Origin(Protocol):
    """An op, or a node of a model."""

    name: str

    def error(self, message: str) -> CompileError: ...


def _everywhere(condition: Array | Value) -> Value:
    if isinstance(condition, Value):
        return condition
    return (condition.all() if condition.ndim else condition).scalar()


class Arrays(Builder):
    """Errors are told as those of `source`, the op that is being lowered."""

    __slots__ = ("source",)
    source: Origin

    @classmethod
    def lowering(cls, op: Operation) -> Self:
        builder = cls.before(op)
        builder.source = op
        return builder

    @contextmanager
    def within(self, block: Block) -> Iterator[None]:
        """Meanwhile, ops go to the end of `block`."""
        outer = self.block, self.anchor
        self.block, self.anchor = block, None
        try:
            yield
        finally:
            self.block, self.anchor = outer

    # Arrays.

    def wrap(self, value: Value, shape: Sequence[Size] | None = None) -> Array:
        """A ranked tensor as an array. `shape` has the sizes that it is known to have."""
        if shape is None:
            sizes = enumerate(value.type.shape)
            shape = [symbol(Extent(value, axis)) if n is None else n for axis, n in sizes]
        return Array(self, tensor.cast(self, value, value.type.with_shape(static(shape))), shape)

    @property
    def operands(self) -> list[Array]:
        assert isinstance(self.source, Operation)
        return [self.wrap(value) for value in self.source.operands]

    def make(
        self,
        name: str,
        operands: Sequence[Array | Value],
        shape: Sequence[Size],
        element: Type | None = None,
        **props: Any,
    ) -> Array:
        """Any op of StableHLO, or of the dialect that `name` starts with, with one result.

        Its element type is by default that of the last array.
        """
        element = element or next(x.element for x in operands[::-1] if isinstance(x, Array))
        values = [x.value if isinstance(x, Array) else x for x in operands]
        name = name if "." in name else f"stablehlo.{name}"
        type = TensorType(static(shape), element)
        return Array(self, self.value(name, values, type, **props), shape)

    def apply(self, name: str, *operands: Operand, **props: Any) -> Array:
        """An elementwise op, such as "atan2" or "chlo.erf", with promotion and broadcasting."""
        arrays = self.broadcast(*self.promote(*operands))
        element = arrays[0].element
        if name in ("compare", "is_finite"):
            element = ir.I1
        elif name == "complex":
            element = ir.ComplexType(element)
        elif name in _TO_REAL:
            element = real_type(element)
        return self.make(name, arrays, arrays[0].shape, element, **props)

    def promote(self, *operands: Operand) -> list[Array]:
        given = [self.array(x, ir.INDEX) if isinstance(x, Linear) else x for x in operands]
        pairs = list(zip(given, operands))
        typed = [x.element for x in operands if isinstance(x, Array)]
        numbers = [
            0 if isinstance(x, Array) else x for x, old in pairs if not isinstance(old, Array)
        ]
        if not typed and any(isinstance(x, Linear) for x in operands):
            typed = [ir.INDEX]
        element = promoted(typed, numbers)
        return [self.array(x, element) for x in given]

    def broadcast(self, *arrays: Array) -> list[Array]:
        shape = arrays[0].shape
        for array in arrays[1:]:
            shape = self.common_shape(shape, array.shape)
        return [array.broadcast_to(shape) for array in arrays]

    def array(self, given: Operand, element: Type) -> Array:
        """An array, a number or a size, as an array of this type."""
        if isinstance(given, Linear):
            given = self.from_scalar(index_value(self, self.index(given)))
        if isinstance(given, Array):
            return given.astype(element)
        value = DenseAttr.from_values([given], TensorType((), element))
        return self.make("constant", [], (), element, value=value)

    def from_scalar(self, scalar: Value) -> Array:
        return self.make("tensor.from_elements", [scalar], (), scalar.type)

    def constant(self, data: Any, element: Type | None = None) -> Array:
        """From anything that NumPy makes an array of."""
        import numpy as np

        from ...interpret.values import dtype_of, to_attribute

        element = element or element_of(np.asarray(data).dtype)
        data = np.asarray(data, dtype_of(element))
        value = to_attribute(data, TensorType(data.shape, element))
        return self.make("constant", [], data.shape, element, value=value)

    def full(self, shape: Sequence[Size], fill: Operand, element: Type) -> Array:
        return self.array(fill, element).broadcast_to(shape)

    def zeros(self, shape: Sequence[Size], element: Type) -> Array:
        return self.full(shape, 0, element)

    def empty(self, shape: Sequence[Size], element: Type) -> Array:
        """Its contents are undefined."""
        return Array(self, tensor.empty(self, self.indices(shape), element), shape)

    def iota(self, shape: Sequence[Size], axis: int = 0, element: Type = ir.I32) -> Array:
        """Each element is its own index along `axis`."""
        return self.resized("iota", [], shape, element, iota_dimension=axis % len(shape))

    def eye(self, rows: Size, columns: Size, element: Type) -> Array:
        return (self.iota((rows, columns), 0) == self.iota((rows, columns), 1)).astype(element)

    def resized(
        self, name: str, arrays: list[Array], shape: Sequence[Size], element: Type, **props: Any
    ) -> Array:
        """An op whose dynamic form takes the result's shape as its last operand."""
        if not shape or None not in static([*shape, *(n for x in arrays for n in x.shape)]):
            return self.make(name, arrays, shape, element, **props)
        return self.make(f"dynamic_{name}", [*arrays, self.listed(shape)], shape, element, **props)

    # Sizes.

    def index(self, size: Size) -> Index:
        """Computes a size here."""
        size = folded(size)
        if isinstance(size, int):
            return size
        expr = sum((dim(i) * n for i, n in enumerate(size.terms.values())), constant(size.constant))
        return affine.apply(self, expr, list(map(self._term, size.terms)))

    def _term(self, term: Hashable) -> Index:
        if isinstance(term, Value):
            return term
        if isinstance(term, Extent):
            shaped, axis = term
            return self.value("tensor.dim", [shaped, index_value(self, axis)], ir.INDEX)
        assert isinstance(term, Compound)
        operands = self.indices(term.operands)
        if term.kind in ("min", "max"):
            extreme = affine.minimum if term.kind == "min" else affine.maximum
            return extreme(self, map(dim, range(len(operands))), operands)
        if term.kind == "*":
            return arith.combine(self, "muli", *operands)
        return affine.apply(
            self, dim(0) % dim(1) if term.kind == "mod" else dim(0) // dim(1), operands
        )

    def indices(self, sizes: Sequence[Size]) -> list[Index]:
        return list(map(self.index, sizes))

    def listed(self, sizes: Sequence[Size], shape: Sequence[int] = ()) -> Value:
        """As the tensor that StableHLO's dynamic ops take."""
        entries = [index_value(self, index) for index in self.indices(sizes)]
        type = TensorType(shape or [len(sizes)], ir.INDEX)
        return self.value("tensor.from_elements", entries, type)

    def _compare(self, predicate: str, left: Size, right: Size) -> Value:
        return arith.compare(self, predicate, self.index(left), self.index(right))

    def require(self, condition: Array | Value, message: str) -> None:
        """Of all its elements."""
        self.op("cf.assert", [_everywhere(condition)], msg=f"{self.source.name} {message}")

    def require_divisor(self, divisor: Array) -> Array:
        """An integer may not be zero."""
        if isinstance(divisor.element, ir.IntegerType):
            self.require(divisor != 0, "divides an integer by zero")
        return divisor

    def require_within(self, indices: Array, low: Size, end: Size) -> None:
        """Of indices that come from data, so `trust_indices` drops the check."""
        wide = indices.astype(ir.I64)
        inside = (wide >= self.array(low, ir.I64)) & (wide < self.array(end, ir.I64))
        message = f"{self.source.name} has an index that is out of bounds"
        self.op("cf.assert", [_everywhere(inside)], msg=message).attrs[CHECKS_INDEX] = ir.UNIT

    def require_equal(self, left: Size, right: Size, what: str) -> Size:
        """Returns the one that is static, if any is."""
        left, right = folded(left), folded(right)
        if left != right:
            if isinstance(left, int) and isinstance(right, int):
                raise self.source.error(f"has {what} that differ: {left} and {right}")
            self.require(self._compare("eq", left, right), f"has {what} that differ")
        return right if isinstance(right, int) else left

    def common_shape(self, left: Sequence[Size], right: Sequence[Size]) -> tuple[Size, ...]:
        """The shape to which both broadcast."""
        ones: list[Size] = [1] * max(len(left), len(right))
        pairs = list(zip([*ones[len(left) :], *left], [*ones[len(right) :], *right]))
        if any(isinstance(a, int) and isinstance(b, int) and 1 != a != b != 1 for a, b in pairs):
            shapes = (str(list(static(sizes))).replace("None", "?") for sizes in (left, right))
            raise self.source.error(f"cannot broadcast the shapes {' and '.join(shapes)} together")
        return tuple(self._common_size(axis, *pair) for axis, pair in enumerate(pairs))

    def _common_size(self, axis: int, left: Size, right: Size) -> Size:
        if left == right or right == 1:
            return left
        if left == 1:
            return right
        if isinstance(right, int):
            left, right = right, left
        if isinstance(left, Linear):
            choices = [index_value(self, self.index(size)) for size in (right, left)]
            left = symbol(self.value("arith.select", [self._compare("eq", left, 1), *choices]))
        fits = arith.combine(self, "ori", *(self._compare("eq", right, n) for n in (1, left)))
        self.require(fits, f"cannot broadcast its operands along axis {axis}")
        return left
