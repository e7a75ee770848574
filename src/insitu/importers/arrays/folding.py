"""Arrays whose entries are known at compile time, and a builder that folds ops on short ones.

An entry is a number or the form of a size. So in

    Reshape(x, Concat(Gather(Shape(x), 0), 12, 64))

the new shape never is a tensor: the rule of `Reshape` reads `[batch, 12, 64]`.
"""

from __future__ import annotations

import operator
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ... import ir
from ...analysis.indices import Compound, Linear, Size, folded, maximum, minimum
from ...analysis.indices.linear import lifted
from ...dialects.common.slices import index_value
from ...errors import Location
from ...interpret.values import Array as NumPy
from ...interpret.values import dtype_of, to_attribute
from ...ir import Block, Builder, Operation, TensorType, Type, Value, blobs
from ...ir.attributes import Resource
from .array import Array, Axes, Operand
from .builder import Arrays
from .elements import element_of, is_narrow

MOST_FOLDED = 64  # Entries. The pipeline folds larger tensors, where that pays.
_HOLD_SIZES = (ir.I32, ir.I64, ir.INDEX)
_COMPARISONS = {
    name: getattr(operator, name.lower()) for name in ["EQ", "NE", "LT", "LE", "GT", "GE"]
}


class Known(Array):
    """It becomes an op only when its value is needed. With a form, its entries are objects."""

    __slots__ = ("_element", "_loc", "_value", "entries")
    builder: Folding

    def __init__(
        self, builder: Folding, entries: Any, element: Type, loc: Location | None = None
    ) -> None:
        entries = np.asarray(entries)
        if entries.dtype == object:
            entries = np.asarray(np.frompyfunc(folded, 1, 1)(entries), object)
            if not any(isinstance(entry, Linear) for entry in entries.flat):
                entries = np.asarray(entries % (1 << 64), np.uint64)
        if entries.dtype != object:
            with np.errstate(all="ignore"):
                entries = entries.astype(dtype_of(element), copy=False)
        self.builder, self.entries, self.shape = builder, entries, entries.shape
        self._element, self._loc = element, loc or builder.loc
        self._value: Value | None = None

    @property
    def is_symbolic(self) -> bool:
        return bool(self.entries.dtype == object)

    @property
    def element(self) -> Type:
        return self._element

    @property
    def value(self) -> Value:  # type: ignore[override]
        """A constant stands at the start of the function, where every region sees it."""
        builder, shape = self.builder, self.entries.shape
        if self.is_symbolic:
            parts = [index_value(builder, n) for n in builder.indices(list(self.entries.flat))]
            listed = builder.value("tensor.from_elements", parts, TensorType(shape, ir.INDEX))
            return Array(builder, listed, shape).astype(self.element).value
        if self._value is None:
            if is_narrow(self.element):
                raise builder.source.error(f"is not supported on '{self.element}'")
            body, type = builder.function.body, TensorType(shape, self.element)
            value = builder.attribute(self.entries, type)
            self._value = Builder(body, body.first, self._loc).value(
                "stablehlo.constant", [], type, value=value
            )
        return self._value

    def astype(self, element: Type) -> Array:
        if is_narrow(self.element):
            return Known(self.builder, self.entries, element)
        return super().astype(element)

    def as_size(self) -> Linear:
        entry = self.entries.item()
        return lifted(entry if self.is_symbolic else int(entry))

    def with_shape(self, shape: Sequence[Size], what: str = "sizes") -> Array:
        return self if tuple(shape) == self.shape else super().with_shape(shape, what)

    def __getitem__(self, key: Any) -> Array:
        parts = tuple(map(_as_numbers, key if isinstance(key, tuple) else (key,)))
        bounds = (
            b for p in parts for b in ((p.start, p.stop, p.step) if isinstance(p, slice) else (p,))
        )
        if any(isinstance(bound, Array | Linear) for bound in bounds):
            return super().__getitem__(key)
        try:
            part = np.asarray(self.entries[parts], self.entries.dtype)
        except IndexError as error:
            raise self.builder.source.error(f"is out of bounds: {error}") from None
        if part.size > MOST_FOLDED:
            return super().__getitem__(key)
        return Known(self.builder, part, self.element)

    def reduce(self, name: str, axis: Axes = None, keepdims: bool = False) -> Array:
        if self.ndim != 1 or self.axes(axis) != [0] or not 0 < len(self.entries) <= MOST_FOLDED:
            return super().reduce(name, axis, keepdims)
        if isinstance(self.element, ir.FloatType):
            return super().reduce(name, axis, keepdims)
        total = self[0]
        for position in range(1, len(self.entries)):
            total = self.builder.apply(name, total, self[position])
        return total.reshape([1]) if keepdims else total


def _as_numbers(part: Any) -> Any:
    """Of a key. A negative form stays one, since a negative number would count from the end."""
    if isinstance(part, slice):
        return slice(*map(_as_numbers, (part.start, part.stop, part.step)))
    return folded(part) if isinstance(part, Linear) and part.is_natural else part


class _Open(Exception):
    """Only a run can tell."""


class Folding(Arrays):
    __slots__ = ("_naturals", "_weights", "function", "unrounded")

    def __init__(self, function: Operation) -> None:
        super().__init__(function.body, None, function.loc)
        self.function = self.source = function
        self._naturals = ChainMap[Size, None]()  # Of each open region.
        self._weights = 0
        # The f32 total behind each half-precision one. Its logarithm, near 1, needs those bits.
        self.unrounded: dict[Value, Array] = {}

    def attribute(self, data: NumPy, type: TensorType) -> ir.TypedAttr:
        """A large one refers to the memory that it has."""
        if data.nbytes >= blobs.LARGE and data.flags.c_contiguous:
            view = data.reshape(-1).view(np.uint8).data
            if not blobs.is_repeated(view, data.itemsize):
                self._weights += 1
                return ir.DenseResourceAttr(Resource(f"weight{self._weights}", view), type)
        return to_attribute(data, type)

    def constant(self, data: Any, element: Type | None = None) -> Known:
        return Known(self, data, element or element_of(np.asarray(data).dtype))

    def array(self, given: Operand, element: Type) -> Array:
        if isinstance(given, Array):
            return given.astype(element)
        if isinstance(given, Linear):
            return Known(self, np.array(given, object), ir.INDEX).astype(element)
        return Known(self, given, element)

    @contextmanager
    def within(self, block: Block) -> Iterator[None]:
        outer, self._naturals = self._naturals, self._naturals.new_child()
        try:
            with super().within(block):
                yield
        finally:
            self._naturals = outer

    def of_sizes(self, sizes: Sequence[Size]) -> Known:
        """As the list that `Shape` gives."""
        return Known(self, np.array(sizes, object), ir.I64)

    def note_natural(self, *sizes: Size) -> None:
        """They are not negative from here to the end of this region."""
        self._naturals.update(dict.fromkeys(sizes))

    def is_natural(self, size: Size) -> bool:
        """Whether it is known not to be negative."""
        return size in self._naturals or lifted(size).is_natural

    def require(self, condition: Array | Value, message: str) -> None:
        if isinstance(condition, Known):
            if condition.entries.all():
                return
            if self.block is self.function.body:
                raise self.source.error(message)
        super().require(condition, message)

    def aligned(self, x: Array, shape: Sequence[Size]) -> Array:
        """With each size of `shape` in place of its own, if the two can broadcast only when equal.

        Position embeddings are cut to `min(tokens, 512)`, which is 1 only if `tokens` is.
        """
        others = [*[1] * x.ndim, *shape][len(shape) :]
        sizes = [other if _is_capped(own, other) else own for own, other in zip(x.shape, others)]
        return x.with_shape(sizes, "sizes to broadcast") if tuple(sizes) != x.shape else x

    def broadcast(self, *arrays: Array) -> list[Array]:
        for other in arrays:
            arrays = tuple(self.aligned(x, other.shape) for x in arrays)
        return super().broadcast(*arrays)

    def make(
        self,
        name: str,
        operands: Sequence[Array | Value],
        shape: Sequence[Size],
        element: Type | None = None,
        **props: Any,
    ) -> Array:
        known = [x for x in operands if isinstance(x, Known)]
        sizes = [size for size in map(folded, shape) if isinstance(size, int)]
        is_short = len(sizes) == len(shape) and 0 <= np.prod(sizes, dtype=object) <= MOST_FOLDED
        if is_short and len(known) == len(operands) and (known or name == "iota"):
            element = element or known[-1].element
            try:
                with np.errstate(all="ignore"):
                    return Known(self, self._fold(name, known, sizes, element, props), element)
            except _Open:
                pass
        return super().make(name, operands, shape, element, **props)

    def _fold(
        self, name: str, known: list[Known], shape: list[int], element: Type, props: dict[str, Any]
    ) -> Any:
        entries = [x.entries for x in known]
        if name in _MOVES:
            return _MOVES[name](entries, shape, **props)
        if props.get("compare_type"):
            raise _Open
        name = props.get("comparison_direction", name)
        if any(x.is_symbolic for x in known):
            if name == "convert" and element in _HOLD_SIZES:
                return entries[0]
            return np.asarray(np.frompyfunc(self._on_sizes(name), len(known), 1)(*entries), object)
        if name == "convert" and element is ir.I32 and _may_be_weights(entries[0]):
            raise _Open
        if name == "convert":
            return _converted(entries[0], element)
        if name in ("divide", "remainder") and entries[0].dtype.kind in "iu":
            rest = np.fmod(*entries)
            return rest if name == "remainder" else (entries[0] - rest) // entries[1]
        if name not in _ON_NUMBERS or known[0].is_complex:
            raise _Open
        return _ON_NUMBERS[name](*entries)

    def _on_sizes(self, name: str) -> Callable[..., Size]:
        def compute(*sizes: Size) -> Size:
            if name in _COMPARISONS:
                return self._compared(name, *sizes)
            if name in ("divide", "remainder"):
                quotient = self._quotient(*sizes)
                found = quotient if name == "divide" else sizes[0] - quotient * sizes[1]
            elif name in _ON_SIZES:
                found = _ON_SIZES[name](*sizes)
            else:
                raise _Open
            if name not in ("subtract", "negate") and all(map(self.is_natural, sizes)):
                self.note_natural(found)
            return folded(found)

        return compute

    def _compared(self, direction: str, left: Size, right: Size) -> bool:
        def is_at_least(large: Size, small: Size) -> bool:
            apart = self.is_natural(large) and self.is_natural(-small)
            return apart or self.is_natural(large - small)

        signs = {-1, 0, 1}
        if is_at_least(left, right):
            signs -= {-1, 0} if is_at_least(left, right + 1) else {-1}
        if is_at_least(right, left):
            signs -= {1, 0} if is_at_least(right, left + 1) else {1}
        answers: set[bool] = {_COMPARISONS[direction](sign, 0) for sign in signs}
        if len(answers) != 1:
            raise _Open
        return answers.pop()

    def _quotient(self, left: Size, right: Size) -> Size:
        """Rounded towards zero. The rules check that no divisor is zero."""
        if right == 0 or not (isinstance(right, int) or self.is_natural(right)):
            raise _Open
        if isinstance(right, int) and right < 0:
            return -self._quotient(left, -right)
        divisor = right if isinstance(right, int) else maximum(right, 1)
        if self.is_natural(left):
            return left // divisor
        return maximum(left, 0) // divisor - maximum(-left, 0) // divisor


def _may_be_weights(entries: NumPy) -> bool:
    """Quantized ones, which integer kernels take as they are."""
    return entries.dtype.kind in "iu" and entries.itemsize <= 2 and entries.ndim > 1


def _is_capped(size: Size, other: Size) -> bool:
    """Whether it is the least of `other` and a number above 1."""
    term = size.as_term if isinstance(size, Linear) else None
    if not isinstance(term, Compound) or term.kind != "min" or isinstance(other, int):
        return False
    return all(part == other or (part.as_constant or 0) > 1 for part in term.operands)


def _converted(entries: NumPy, element: Type) -> NumPy:
    dtype = dtype_of(element)
    if entries.dtype.kind == "c":
        raise _Open
    if dtype.kind in "iu" and entries.dtype.kind not in "biu":
        wide, limits = entries.astype(float), np.iinfo(dtype)
        if not np.all((wide > limits.min - 1) & (wide < limits.max + 1)):
            raise _Open  # The generated code saturates.
    return entries.astype(dtype)


def _broadcast(entries: list[NumPy], shape: list[int], broadcast_dimensions: list[int]) -> NumPy:
    sizes = dict(zip(broadcast_dimensions, entries[0].shape))
    ordered = entries[0].transpose(np.argsort(broadcast_dimensions).tolist())
    return np.broadcast_to(ordered.reshape([sizes.get(a, 1) for a in range(len(shape))]), shape)


_MOVES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda xs, _, dimension: np.concatenate(xs, dimension),
    "iota": lambda _, shape, iota_dimension: (
        np.indices(shape)[iota_dimension] if all(shape) else np.zeros(shape, int)
    ),
    "reshape": lambda xs, shape: xs[0].reshape(shape),
    "reverse": lambda xs, _, dimensions: np.flip(xs[0], dimensions),
    "select": lambda xs, _: np.where(*xs),
    "transpose": lambda xs, _, permutation: xs[0].transpose(permutation),
}
_EXACT: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negate": operator.neg,
}
_ON_SIZES: dict[str, Callable[..., Any]] = _EXACT | {
    "maximum": maximum,
    "minimum": minimum,
    "abs": lambda n: maximum(n, -n),
}
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **_EXACT,
    **_COMPARISONS,
    **{
        name: getattr(np, name)
        for name in ["abs", "ceil", "divide", "floor", "maximum", "minimum", "sqrt"]
    },
    **{name: getattr(np, f"bitwise_{name}") for name in ("and", "or", "xor", "not")},
}
