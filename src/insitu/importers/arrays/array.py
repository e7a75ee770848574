"""A tensor with NumPy's operators and methods. Each emits ops, mostly StableHLO's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from ... import ir
from ...analysis.indices import Linear, Size, folded, maximum, minimum, symbol
from ...dialects import tensor
from ...dialects.common.slices import Slice, index_value
from ...dialects.stablehlo.attributes import DotDimensions
from ...dialects.stablehlo.check import without
from ...dialects.stablehlo.elementwise import kind_of
from ...ir import Block, Region, TensorType, Type, Value
from .elements import neutral
from .indexing import Selection, select, spelled_out

if TYPE_CHECKING:
    from .builder import Arrays

Operand: TypeAlias = "Array | Linear | complex"
Axes = int | Sequence[int] | None
_Operator = Callable[["Array", Operand], "Array"]


def static(shape: Sequence[Size]) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) else size.as_constant for size in shape)


def _unary(name: str) -> Callable[[Array], Array]:
    return lambda x: x.builder.apply(name, x)


def _binary(name: str) -> _Operator:
    return lambda x, other: x.builder.apply(name, x, other)


def _comparison(direction: str) -> _Operator:
    return lambda x, other: x.builder.apply("compare", x, other, comparison_direction=direction)


def _reflected(operator: _Operator) -> _Operator:
    def reflected(x: Array, other: Operand) -> Array:
        left, right = x.builder.promote(other, x)
        return operator(left, right)

    return reflected


def _reduction(name: str) -> Callable[..., Array]:
    return lambda x, axis=None, keepdims=False: x.reduce(name, axis, keepdims)


class Array:
    """It never changes. Its sizes are numbers or forms, and equal forms are equal sizes."""

    __slots__ = ("builder", "shape", "value")
    __array_ufunc__ = None  # NumPy's scalars then leave their operators to ours.

    def __init__(self, builder: Arrays, value: Value, shape: Sequence[Size]) -> None:
        self.builder = builder
        self.value = value
        self.shape = tuple(map(folded, shape))

    @property
    def element(self) -> Type:
        return self.value.type.element

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return folded(math.prod(self.shape))

    @property
    def is_complex(self) -> bool:
        return isinstance(self.element, ir.ComplexType)

    def __bool__(self) -> bool:
        raise TypeError("an array has no value until the program runs: use `where` or `cond`")

    # Elements.

    def __truediv__(self, other: Operand) -> Array:
        left, right, _ = self.builder.promote(self, other, 1.0)
        return self.builder.apply("divide", left, right)

    def __mod__(self, other: Operand) -> Array:
        """It has the sign of the divisor."""
        left, right = self.builder.promote(self, other)
        rest = self.builder.apply("remainder", left, right)
        return ((rest != 0) & ((rest < 0) != (right < 0))).select(rest + right, rest)

    def __floordiv__(self, other: Operand) -> Array:
        left, right = self.builder.promote(self, other)
        rest = self.builder.apply("remainder", left, right)
        whole = self.builder.apply("divide", left - rest, right)
        if kind_of(whole.element) == "f":
            whole = self.builder.apply("round_nearest_even", whole)
        return ((rest != 0) & ((rest < 0) != (right < 0))).select(whole - 1, whole)

    def __rshift__(self, other: Operand) -> Array:
        kind = "arithmetic" if kind_of(self.element) == "s" else "logical"
        return self.builder.apply(f"shift_right_{kind}", self, other)

    def __abs__(self) -> Array:
        return self if kind_of(self.element) in ("u", "b") else self.builder.apply("abs", self)

    __add__ = _binary("add")
    __sub__ = _binary("subtract")
    __mul__ = _binary("multiply")
    __pow__ = _binary("power")
    __and__ = _binary("and")
    __or__ = _binary("or")
    __xor__ = _binary("xor")
    __lshift__ = _binary("shift_left")
    __radd__ = _reflected(__add__)
    __rsub__ = _reflected(__sub__)
    __rmul__ = _reflected(__mul__)
    __rpow__ = _reflected(__pow__)
    __rtruediv__ = _reflected(__truediv__)
    __rfloordiv__ = _reflected(__floordiv__)
    __rmod__ = _reflected(__mod__)
    __eq__ = _comparison("EQ")  # type: ignore[assignment]
    __ne__ = _comparison("NE")  # type: ignore[assignment]
    __lt__ = _comparison("LT")
    __le__ = _comparison("LE")
    __gt__ = _comparison("GT")
    __ge__ = _comparison("GE")
    __neg__ = _unary("negate")
    __invert__ = _unary("not")
    sqrt = _unary("sqrt")
    rsqrt = _unary("rsqrt")
    exp = _unary("exponential")
    log = _unary("log")
    sign = _unary("sign")

    @property
    def real(self) -> Array:
        return self.builder.apply("real", self) if self.is_complex else self

    @property
    def imag(self) -> Array:
        if self.is_complex:
            return self.builder.apply("imag", self)
        return self.builder.zeros(self.shape, self.element)

    def conj(self) -> Array:
        return self.builder.apply("complex", self.real, -self.imag) if self.is_complex else self

    def select(self, chosen: Operand, otherwise: Operand) -> Array:
        """`where`, with this array as the condition."""
        arrays = self.builder.broadcast(self, *self.builder.promote(chosen, otherwise))
        return self.builder.make("select", arrays, arrays[0].shape)

    def astype(self, element: Type) -> Array:
        if element is self.element:
            return self
        return self.builder.make("convert", [self], self.shape, element)

    def view(self, element: Type) -> Array:
        """The same bits, as another type of the same width."""
        if element is self.element:
            return self
        return self.builder.make("bitcast_convert", [self], self.shape, element)

    def widened(self) -> Array:
        """Half-precision floats as f32, in which their sums are made."""
        is_narrow = isinstance(self.element, ir.FloatType) and self.element.width < 32
        return self.astype(ir.F32) if is_narrow else self

    def signless(self) -> Array:
        """As the ops outside of StableHLO take it."""
        is_integer = isinstance(self.element, ir.IntegerType)
        return self.view(ir.IntegerType(ir.bit_width(self.element))) if is_integer else self

    def scalar(self) -> Value:
        """The element of an array of rank 0."""
        plain = self.signless()
        return self.builder.value("tensor.extract", [plain.value, []], plain.element)

    def as_size(self) -> Linear:
        """The element of an array of rank 0, for use in shapes and slices. Nothing checks it."""
        return symbol(self.astype(ir.INDEX).scalar())

    # Shapes.

    def axes(self, axis: Axes) -> list[int]:
        """Negative ones count from the end, and None stands for all."""
        given = range(self.ndim) if axis is None else [axis] if isinstance(axis, int) else axis
        found = [a % self.ndim for a in given if -self.ndim <= a < self.ndim]
        if len(set(found)) != len(given):
            message = f"needs distinct axes of a tensor of rank {self.ndim}, not {list(given)}"
            raise self.builder.source.error(message)
        return found

    def with_shape(self, shape: Sequence[Size], what: str = "sizes") -> Array:
        """Checks that it has these sizes, and from then on knows that."""
        if len(shape) != self.ndim:
            raise self.builder.source.error(f"needs rank {len(shape)}, not '{self.value.type}'")
        sizes = [self.builder.require_equal(*pair, what) for pair in zip(shape, self.shape)]
        return self.builder.wrap(self.value, sizes)

    def broadcast_to(self, shape: Sequence[Size], along: Sequence[int] | None = None) -> Array:
        """Its axes become those of `along`, by default the last ones."""
        shape, builder = tuple(map(folded, shape)), self.builder
        axes = tuple(range(len(shape) - self.ndim, len(shape)) if along is None else along)
        if shape == self.shape and list(axes) == sorted(axes):
            return self
        if len(shape) < self.ndim:
            raise builder.source.error(f"cannot broadcast '{self.value.type}' to rank {len(shape)}")
        for size, axis in zip(self.shape, axes):
            if isinstance(size, int) and size != 1:
                builder.require_equal(size, shape[axis], f"sizes along axis {axis}")
        found = builder.resized(
            "broadcast_in_dim", [self], shape, self.element, broadcast_dimensions=axes
        )
        if None in static(self.shape) and found.value.op:
            kept = (i for i, axis in enumerate(axes) if self.shape[i] == shape[axis])
            found.value.op.attrs["known_nonexpanding_dimensions"] = ir.DenseArrayAttr(ir.I64, kept)
        return found

    def reshape(self, shape: Sequence[Size]) -> Array:
        """One size may be -1."""
        sizes, builder = list(map(folded, shape)), self.builder
        if -1 in sizes:
            at = sizes.index(-1)
            ours, theirs = list(self.shape), without(sizes, [at])
            for size in [size for size in theirs if size != 0]:
                if size in ours:
                    ours.remove(size)
                    theirs.remove(size)
            sizes[at] = folded(folded(math.prod(ours)) // maximum(math.prod(theirs), 1))
        if tuple(sizes) == self.shape:
            return self
        builder.require_equal(self.size, math.prod(sizes), "numbers of elements before and after")
        long = [axis for axis, size in enumerate(sizes) if size != 1]
        if None in static(sizes) and [sizes[a] for a in long] == [n for n in self.shape if n != 1]:
            squeezed = self[tuple(0 if size == 1 else slice(None) for size in self.shape)]
            return squeezed.broadcast_to(sizes, long)
        return builder.resized("reshape", [self], sizes, self.element)

    def transpose(self, permutation: Sequence[int]) -> Array:
        axes = tuple(self.axes(permutation))
        if axes == tuple(range(self.ndim)):
            return self
        shape = [self.shape[axis] for axis in axes]
        return self.builder.make("transpose", [self], shape, permutation=axes)

    def moveaxis(self, source: int, destination: int) -> Array:
        order = without(range(self.ndim), self.axes(source))
        order.insert(self.axes(destination)[0], source)
        return self.transpose(order)

    @property
    def mT(self) -> Array:
        return self.moveaxis(-1, -2)

    @property
    def mH(self) -> Array:
        return self.mT.conj()

    def flip(self, axis: Axes = None) -> Array:
        axes = tuple(self.axes(axis))
        return self.builder.make("reverse", [self], self.shape, dimensions=axes) if axes else self

    # Indexing.

    def _select(self, key: Any) -> tuple[Selection, Slice]:
        builder = self.builder
        try:
            parts = spelled_out(key, self.ndim)
            indexed = (i for i, part in enumerate(parts) if part is not None)
            for i, size in zip(indexed, self.shape):
                part = parts[i]
                if isinstance(part, Array):
                    parts[i] = maximum(minimum(part.as_size(), size - 1), 0)
                if isinstance(part, Array | int) and isinstance(size, Linear):
                    least = max(part + 1, -part) if isinstance(part, int) else 1
                    builder.require(builder.array(size, ir.INDEX) >= least, "indexes past the end")
                elif isinstance(part, Array) and size == 0:
                    raise IndexError("takes an element of an empty axis")
            found = select(parts, self.shape)
        except IndexError as error:
            raise builder.source.error(str(error)) from None
        return found, Slice(
            builder.indices(found.offsets), builder.indices(found.sizes), found.steps
        )

    def __getitem__(self, key: Any) -> Array:
        """NumPy's basic indexing. An index may be a size, or an array of rank 0."""
        (found, box), builder = self._select(key), self.builder
        shape, part = [found.sizes[axis] for axis in found.kept], self
        if 0 in shape or any(a == b for a, b in zip(found.offsets, self.shape)):
            return builder.zeros(found.shape, self.element)
        if tuple(shape) != self.shape:
            plain = self.signless()
            if shape:
                value = tensor.extract_slice(builder, plain.value, box, static(shape))
                part = Array(builder, value, shape)
            else:
                point = [index_value(builder, offset) for offset in box.offsets]
                scalar = builder.value("tensor.extract", [plain.value, point], plain.element)
                part = builder.from_scalar(scalar)
        return part.view(self.element).flip(found.reversed).reshape(found.shape)

    def updated(self, key: Any, new: Operand) -> Array:
        """The array after `array[key] = new`. Write keys with `numpy.s_`."""
        (found, box), builder = self._select(key), self.builder
        shape = [found.sizes[axis] for axis in found.kept]
        if 0 in shape:
            return self
        part = builder.full(found.shape, new, self.element).reshape(shape).flip(found.reversed)
        if part.shape == self.shape:
            return part
        plain = self.signless().value
        if shape:
            value = tensor.insert_slice(builder, part.signless().value, plain, box)
        else:
            point = [index_value(builder, offset) for offset in box.offsets]
            value = builder.value("tensor.insert", [part.scalar(), plain, point], plain.type)
        return Array(builder, value, self.shape).view(self.element)

    # Reductions.

    def combine(
        self, op: str, name: str, shape: Sequence[Size], *lists: Value, **props: Any
    ) -> Array:
        """A "reduce" or "reduce_window" whose region has the one op `name`.

        `lists` are the further operands of a dynamic form.
        """
        builder = self.builder
        start = builder.array(neutral(name, self.element), self.element).value
        inner = builder.inside(block := Block([start.type, start.type]))
        inner.op("stablehlo.return", [inner.value(f"stablehlo.{name}", block.args, start.type)])
        type, operands = (
            TensorType(static(shape), self.element),
            [[self.value], [start], *([each] for each in lists)],
        )
        value = builder.value(f"stablehlo.{op}", operands, type, regions=[Region([block])], **props)
        return Array(builder, value, shape)

    def reduce(self, name: str, axis: Axes = None, keepdims: bool = False) -> Array:
        axes = tuple(sorted(self.axes(axis)))
        found = self.combine("reduce", name, without(self.shape, axes), dimensions=axes)
        kept = [1 if i in axes else size for i, size in enumerate(self.shape)]
        return found.reshape(kept) if keepdims else found

    sum = _reduction("add")
    prod = _reduction("multiply")
    max = _reduction("maximum")
    min = _reduction("minimum")
    any = _reduction("or")
    all = _reduction("and")

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Array:
        """Integers are summed in 64 bits, and their mean is rounded towards zero."""
        wide = self.widened()
        if isinstance(self.element, ir.IntegerType):
            wide = self.astype(ir.IntegerType(64, self.element.signedness))
        count = folded(math.prod(self.shape[i] for i in self.axes(axis)))
        return self.builder.apply("divide", wide.sum(axis, keepdims), count).astype(self.element)

    def __matmul__(self, other: Array) -> Array:
        return self.matmul(other)

    def matmul(self, other: Array, flips: tuple[bool, bool] = (False, False)) -> Array:
        """`flips` says which of the two are read as their transposes."""
        builder = self.builder
        left, right = builder.promote(self, other)
        if not (left.ndim and right.ndim):
            raise builder.source.error("needs operands of rank 1 or more")
        batch: tuple[Size, ...] = ()
        if right.ndim > 2 and left.ndim > 1:  # One matrix for the whole batch needs no broadcast.
            batch = builder.common_shape(left.shape[:-2], right.shape[:-2])
            left, right = (x.broadcast_to(batch + x.shape[-2:]) for x in (left, right))
        ours, theirs = max(left.ndim - 1 - flips[0], 0), max(right.ndim - 2 + flips[1], 0)
        builder.require_equal(left.shape[ours], right.shape[theirs], "inner sizes")
        shape = without(left.shape, [ours]) + without(right.shape, [theirs])[len(batch) :]
        shared = tuple(range(len(batch)))
        numbers = DotDimensions(shared, shared, (ours,), (theirs,))
        return builder.make("dot_general", [left, right], shape, dot_dimension_numbers=numbers)
