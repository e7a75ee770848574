"""Builtin types. They are interned, so `is` compares them. A dynamic size is None."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Literal, Self, cast

from .floats import FORMATS, FloatFormat
from .interning import Interned, Show

Shape = tuple[int | None, ...]
Signedness = Literal["", "s", "u"]


class Attribute(Interned):
    """Compile-time data. Declared here because types and attributes nest in each other."""

    __slots__ = ()


class Type(Interned):
    """A scalar counts as its own element, with no dimensions. Unranked types have no `shape`."""

    __slots__ = ()

    @property
    def shape(self) -> Shape:
        return ()

    @property
    def element(self) -> Type:
        return self

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return None not in self.shape

    @property
    def static_shape(self) -> tuple[int, ...]:
        assert self.is_static, self
        return cast("tuple[int, ...]", self.shape)

    @property
    def element_count(self) -> int:
        return math.prod(self.static_shape)

    def with_element(self, element: Type) -> Type:
        return element

    def with_shape(self, shape: Iterable[int | None]) -> Type:
        raise TypeError(f"{self} has no dimensions")


class IntegerType(Type):
    __slots__ = fields = ("width", "signedness")
    width: int
    signedness: Signedness

    def __new__(cls, width: int, signedness: Signedness = "") -> Self:
        return cls.intern(width, signedness)

    def render(self, show: Show) -> str:
        return f"{self.signedness}i{self.width}"


class IndexType(Type):
    """It has 64 bits until the end of lowering, when it gets the target's width."""

    __slots__ = fields = ("width",)
    width: int

    def __new__(cls, width: int = 64) -> Self:
        return cls.intern(width)

    def render(self, show: Show) -> str:
        return "index"


class FloatType(Type):
    __slots__ = fields = ("name",)
    name: str

    @property
    def format(self) -> FloatFormat:
        return FORMATS[self.name]

    @property
    def width(self) -> int:
        return self.format.width

    def render(self, show: Show) -> str:
        return self.name


class NoneType(Type):
    __slots__ = ()

    def render(self, show: Show) -> str:
        return "none"


class ComplexType(Type):
    __slots__ = fields = ("part",)
    part: Type

    def render(self, show: Show) -> str:
        return f"complex<{show(self.part)}>"


class TupleType(Type):
    __slots__ = fields = ("types",)
    types: tuple[Type, ...]

    def __new__(cls, types: Iterable[Type]) -> Self:
        return cls.intern(tuple(types))

    def render(self, show: Show) -> str:
        return f"tuple<{', '.join(map(show, self.types))}>"


class FunctionType(Type):
    __slots__ = fields = ("inputs", "results")
    inputs: tuple[Type, ...]
    results: tuple[Type, ...]

    def __new__(cls, inputs: Iterable[Type], results: Iterable[Type]) -> Self:
        return cls.intern(tuple(inputs), tuple(results))

    def render(self, show: Show) -> str:
        return f"({', '.join(map(show, self.inputs))}) -> {render_results(self.results, show)}"


def render_results(types: Sequence[Type], show: Show) -> str:
    """What follows an arrow: one type bare, any other number in parentheses."""
    if len(types) == 1 and not isinstance(types[0], FunctionType):
        return show(types[0])
    return f"({', '.join(map(show, types))})"


class DialectType(Type):
    """`!name<body>`, kept as text: `DialectType("shape.size")`. The body has its brackets."""

    __slots__ = fields = ("name", "body")
    name: str
    body: str

    def __new__(cls, name: str, body: str = "") -> Self:
        return cls.intern(name, body)

    def render(self, show: Show) -> str:
        return f"!{self.name}{self.body}"


class ShapedType(Type):
    """A tensor, memref or vector, ranked or not."""

    __slots__ = ("element", "shape")
    shape: Shape
    element: Type

    def _replace(self, **changes: object) -> Self:
        return self.intern(*(changes.get(name, getattr(self, name)) for name in self.fields))

    def with_element(self, element: Type) -> Self:
        return self._replace(element=element)

    def _dimensions(self) -> str:
        return "".join("?x" if size is None else f"{size}x" for size in self.shape)


class BaseTensorType(ShapedType):
    __slots__ = ()


class TensorType(BaseTensorType):
    __slots__ = ("encoding",)
    fields = ("shape", "element", "encoding")
    encoding: Attribute | None

    def __new__(
        cls, shape: Iterable[int | None], element: Type, encoding: Attribute | None = None
    ) -> Self:
        return cls.intern(tuple(shape), element, encoding)

    def with_shape(self, shape: Iterable[int | None]) -> Self:
        return self._replace(shape=tuple(shape))

    def render(self, show: Show) -> str:
        encoding = f", {show(self.encoding)}" if self.encoding else ""
        return f"tensor<{self._dimensions()}{show(self.element)}{encoding}>"


class UnrankedTensorType(BaseTensorType):
    __slots__ = ()
    fields = ("element",)
    is_static = False

    def with_shape(self, shape: Iterable[int | None]) -> TensorType:
        return TensorType(shape, self.element)

    def render(self, show: Show) -> str:
        return f"tensor<*x{show(self.element)}>"


class StridedLayout(Attribute):
    __slots__ = fields = ("strides", "offset")
    strides: Shape
    offset: int | None

    def __new__(cls, strides: Iterable[int | None], offset: int | None = 0) -> Self:
        return cls.intern(tuple(strides), offset)

    def render(self, show: Show) -> str:
        strides = ", ".join("?" if stride is None else str(stride) for stride in self.strides)
        offset = "?" if self.offset is None else self.offset
        return f"strided<[{strides}]{'' if offset == 0 else f', offset: {offset}'}>"


class BaseMemRefType(ShapedType):
    __slots__ = ("space",)
    space: Attribute | None

    def _space(self, show: Show) -> str:
        return f", {show(self.space).removesuffix(' : i64')}" if self.space else ""


class MemRefType(BaseMemRefType):
    """`layout` is None (dense, row-major), a StridedLayout or an AffineMap."""

    __slots__ = ("layout",)
    fields = ("shape", "element", "layout", "space")
    layout: Attribute | None

    def __new__(
        cls,
        shape: Iterable[int | None],
        element: Type,
        layout: Attribute | None = None,
        space: Attribute | None = None,
    ) -> Self:
        return cls.intern(tuple(shape), element, layout, space)

    def with_shape(self, shape: Iterable[int | None]) -> Self:
        return self._replace(shape=tuple(shape))

    def with_layout(self, layout: Attribute | None) -> Self:
        return self._replace(layout=layout)

    def render(self, show: Show) -> str:
        layout = f", {show(self.layout)}" if self.layout else ""
        return f"memref<{self._dimensions()}{show(self.element)}{layout}{self._space(show)}>"


class UnrankedMemRefType(BaseMemRefType):
    __slots__ = ()
    fields = ("element", "space")
    is_static = False

    def __new__(cls, element: Type, space: Attribute | None = None) -> Self:
        return cls.intern(element, space)

    def with_shape(self, shape: Iterable[int | None]) -> MemRefType:
        return MemRefType(shape, self.element, None, self.space)

    def render(self, show: Show) -> str:
        return f"memref<*x{show(self.element)}{self._space(show)}>"


class VectorType(ShapedType):
    """`scalable` has one flag for each dimension."""

    __slots__ = ("scalable",)
    fields = ("shape", "element", "scalable")
    shape: tuple[int, ...]
    scalable: tuple[bool, ...]

    def __new__(cls, shape: Iterable[int], element: Type, scalable: Iterable[bool] = ()) -> Self:
        sizes = tuple(shape)
        return cls.intern(sizes, element, tuple(scalable) or (False,) * len(sizes))

    def with_shape(self, shape: Iterable[int | None]) -> VectorType:
        """A fixed-length vector of the same element."""
        return VectorType(cast("Iterable[int]", shape), self.element)

    def render(self, show: Show) -> str:
        sizes = (f"[{n}]x" if flag else f"{n}x" for n, flag in zip(self.shape, self.scalable))
        return f"vector<{''.join(sizes)}{show(self.element)}>"


INDEX = IndexType()
NONE = NoneType()
I1, I8, I16, I32, I64 = (IntegerType(width) for width in (1, 8, 16, 32, 64))
F16, BF16, F32, F64 = (FloatType(name) for name in ("f16", "bf16", "f32", "f64"))


def is_unranked(type: Type) -> bool:
    return isinstance(type, UnrankedTensorType | UnrankedMemRefType)


def bit_width(scalar: Type) -> int:
    if isinstance(scalar, ComplexType):
        return 2 * bit_width(scalar.part)
    assert isinstance(scalar, IntegerType | IndexType | FloatType), scalar
    return scalar.width


MOST_HARDWARE_VSCALE = 16  # In memory, a scalable vector has room for 2048 bits.


@functools.lru_cache(maxsize=1 << 10)
def byte_size(element: Type) -> int:
    """The distance between neighbours in a buffer: whole bytes, rounded up to a power of two."""
    if isinstance(element, VectorType):
        row = byte_size(element.element) * (element.shape[-1] if element.shape else 1)
        room: int = MOST_HARDWARE_VSCALE ** sum(element.scalable)
        return room * math.prod(element.shape[:-1]) << (row - 1).bit_length()
    return 1 << max((bit_width(element) + 7) // 8 - 1, 0).bit_length()


def compatible_shapes(left: Type, right: Type) -> bool:
    """Whether the two types could have the same shape at run time."""
    if is_unranked(left) or is_unranked(right):
        return True
    return left.rank == right.rank and all(
        a is None or b is None or a == b for a, b in zip(left.shape, right.shape)
    )


def signless(type: Type) -> Type:
    element = type.element
    if isinstance(element, IntegerType) and element.signedness:
        return type.with_element(IntegerType(element.width))
    return type
