"""Builtin attributes. Like types, they are interned."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Self

from . import blobs, floats
from .interning import Show
from .types import F64, I1, I64, Attribute, ComplexType, FloatType, IntegerType, Type, bit_width

Scalar = int | float | complex

_BARE_NAME = re.compile(r"[A-Za-z_][\w$.]*\Z", re.ASCII)
_NEEDS_ESCAPE = re.compile(r"[^ !#-\[\]-~]")
_ESCAPE = re.compile(rb"\\(?:\\|([0-9A-F]{2}))")
_FILE_POSITION = re.compile(r'"([^"]+)"(:\d+:\d+)')
_LOCATION_NAME = re.compile(r'"([^"]+)"\(?')
_LARGEST_PRINTED_LIST = 100
ELIDED = (
    "large constants were elided when it was printed; print it again without "
    "--mlir-elide-elementsattrs-if-larger, --mlir-elide-resource-strings-if-larger or "
    "large_elements_limit"
)


def quote(text: str) -> str:
    """A string literal. Bytes that are no UTF-8 travel as lone surrogates."""

    def escape(match: re.Match[str]) -> str:
        if match[0] == "\\":
            return "\\\\"
        return "".join(f"\\{byte:02X}" for byte in match[0].encode(errors="surrogateescape"))

    return f'"{_NEEDS_ESCAPE.sub(escape, text)}"'


def quote_if_needed(name: str) -> str:
    return name if _BARE_NAME.match(name) else quote(name)


def wrap_integer(value: int, type: Type) -> int:
    """The canonical value of `type`: unsigned for `i1` and `uiN`, and otherwise signed."""
    width = bit_width(type)
    value &= (1 << width) - 1
    unsigned = type is I1 or (isinstance(type, IntegerType) and type.signedness == "u")
    return value if unsigned or not width or value >> (width - 1) == 0 else value - (1 << width)


def to_bits(value: Scalar, type: Type) -> int:
    if isinstance(type, ComplexType):
        shift = 8 * storage_bytes(type.part)
        return to_bits(value.real, type.part) | to_bits(value.imag, type.part) << shift
    if isinstance(type, FloatType):
        return floats.encode(float(value.real), type.format)
    return int(value.real) & ((1 << bit_width(type)) - 1)


def from_bits(bits: int, type: Type) -> Scalar:
    if isinstance(type, ComplexType):
        imaginary, real = divmod(bits, 1 << 8 * storage_bytes(type.part))
        return complex(from_bits(real, type.part).real, from_bits(imaginary, type.part).real)
    if isinstance(type, FloatType):
        return floats.decode(bits, type.format)
    return wrap_integer(bits, type)


def storage_bytes(element: Type) -> int:
    """The size of one element inside a dense attribute."""
    if isinstance(element, ComplexType):
        return 2 * storage_bytes(element.part)
    return max((bit_width(element) + 7) // 8, 1)


def spell_bits(bits: int, type: Type) -> str:
    if isinstance(type, FloatType):
        return floats.spell(bits, type.format)
    if isinstance(type, ComplexType):
        imaginary, real = divmod(bits, 1 << 8 * storage_bytes(type.part))
        return f"({spell_bits(real, type.part)},{spell_bits(imaginary, type.part)})"
    if type is I1:
        return "true" if bits else "false"
    return str(wrap_integer(bits, type))


class TypedAttr(Attribute):
    """What a constant can hold."""

    __slots__ = ("type",)
    type: Type


class IntegerAttr(TypedAttr):
    """An integer, an index or, with type `i1`, a boolean."""

    __slots__ = ("value",)
    fields = ("value", "type")
    value: int

    def __new__(cls, value: int, type: Type = I64) -> Self:
        return cls.intern(wrap_integer(int(value), type), type)

    def render(self, show: Show) -> str:
        if self.type is I1:
            return "true" if self.value else "false"
        return f"{self.value} : {show(self.type)}"


class FloatAttr(TypedAttr):
    """Held as bits, so that NaNs and the two zeros stay distinct."""

    __slots__ = ("bits",)
    fields = ("bits", "type")
    bits: int
    type: FloatType

    def __new__(cls, value: float, type: Type = F64) -> Self:
        return cls.intern(to_bits(value, type), type)

    @property
    def value(self) -> float:
        return floats.decode(self.bits, self.type.format)

    def render(self, show: Show) -> str:
        return f"{spell_bits(self.bits, self.type)} : {show(self.type)}"


def scalar_from_bits(bits: int, type: Type) -> IntegerAttr | FloatAttr:
    return FloatAttr.intern(bits, type) if isinstance(type, FloatType) else IntegerAttr(bits, type)


class StringAttr(Attribute):
    __slots__ = fields = ("value", "type")
    value: str
    type: Type | None

    def __new__(cls, value: str, type: Type | None = None) -> Self:
        return cls.intern(value, type)

    def render(self, show: Show) -> str:
        return quote(self.value) + (f" : {show(self.type)}" if self.type else "")


class UnitAttr(Attribute):
    __slots__ = ()

    def render(self, show: Show) -> str:
        return "unit"


class TypeAttr(Attribute):
    __slots__ = fields = ("value",)
    value: Type

    def render(self, show: Show) -> str:
        return show(self.value)


class SymbolRefAttr(Attribute):
    __slots__ = fields = ("path",)
    path: tuple[str, ...]

    def __new__(cls, *path: str) -> Self:
        return cls.intern(path)

    def render(self, show: Show) -> str:
        return "::".join(f"@{quote_if_needed(name)}" for name in self.path)


class ArrayAttr(Attribute):
    __slots__ = fields = ("values",)
    values: tuple[Attribute, ...]

    def __new__(cls, values: Iterable[Attribute]) -> Self:
        return cls.intern(tuple(values))

    def render(self, show: Show) -> str:
        def element(value: Attribute) -> str:
            text = show(value)
            is_number = isinstance(value, IntegerAttr | FloatAttr) and not text.startswith("0x")
            return text.removesuffix(" : i64").removesuffix(" : f64") if is_number else text

        return f"[{', '.join(map(element, self.values))}]"


class DictAttr(Attribute):
    __slots__ = fields = ("items",)
    items: tuple[tuple[str, Attribute], ...]

    def __new__(cls, entries: Mapping[str, Attribute]) -> Self:
        return cls.intern(tuple(sorted(entries.items())))

    def render(self, show: Show) -> str:
        return render_entries(self.items, show)


def render_entries(items: Iterable[tuple[str, Attribute]], show: Show) -> str:
    entries = (
        quote_if_needed(key) + ("" if value is UNIT else f" = {show(value)}")
        for key, value in items
    )
    return f"{{{', '.join(entries)}}}"


class DenseArrayAttr(Attribute):
    """`array<i64: 1, 2>`. Floats are held as their bits."""

    __slots__ = fields = ("element", "values")
    element: Type
    values: tuple[int, ...]

    def __new__(cls, element: Type, values: Iterable[int]) -> Self:
        return cls.intern(element, tuple(map(int, values)))

    def render(self, show: Show) -> str:
        values = ", ".join(spell_bits(value, self.element) for value in self.values)
        return f"array<{show(self.element)}{': ' if values else ''}{values}>"


class DenseAttr(TypedAttr):
    """A tensor or vector of numbers as little-endian bytes. A splat holds one element."""

    __slots__ = ("_stored",)
    fields = ("_stored", "type")
    _stored: bytes | blobs.Blob

    def __new__(cls, data: blobs.Bytes, type: Type) -> Self:
        size = storage_bytes(type.element)
        if not type.element_count:
            data = b""
        elif len(data) > size and blobs.is_repeated(data, size):
            data = data[:size]
        return cls.intern(bytes(data) if len(data) < blobs.LARGE else blobs.blob_of(data), type)

    @property
    def data(self) -> blobs.Bytes:
        stored = self._stored
        return stored if isinstance(stored, bytes) else memoryview(stored).toreadonly()

    @classmethod
    def from_bits(cls, elements: Iterable[int], type: Type) -> Self:
        size = storage_bytes(type.element)
        return cls(b"".join(bits.to_bytes(size, "little") for bits in elements), type)

    @classmethod
    def from_values(cls, values: Iterable[Scalar], type: Type) -> Self:
        """From every element in row-major order, or from one that stands for all."""
        return cls.from_bits((to_bits(value, type.element) for value in values), type)

    @property
    def is_splat(self) -> bool:
        return len(self._stored) == storage_bytes(self.type.element)

    def stored_bits(self) -> list[int]:
        size, data = storage_bytes(self.type.element), self.data
        return [int.from_bytes(data[i : i + size], "little") for i in range(0, len(data), size)]

    def splat(self) -> IntegerAttr | FloatAttr:
        assert self.is_splat
        return scalar_from_bits(self.stored_bits()[0], self.type.element)

    def values(self) -> list[Scalar]:
        """Every element. For small constants: weights stay bytes."""
        stored = [from_bits(bits, self.type.element) for bits in self.stored_bits()]
        return stored * self.type.element_count if self.is_splat else stored

    def literal(self, allow_hex: bool = True) -> str:
        """What stands between `dense<` and `>`."""
        element = self.type.element
        if allow_hex and not self.is_splat and self.type.element_count > _LARGEST_PRINTED_LIST:
            data = self.data
            if element is I1:
                bits = int("".join("01"[byte] for byte in reversed(data)), 2)
                data = bits.to_bytes((len(data) + 7) // 8, "little")
            return f'"0x{data.hex().upper()}"'
        return nest([spell_bits(bits, element) for bits in self.stored_bits()], self.type)

    def render(self, show: Show) -> str:
        return f"dense<{self.literal()}> : {show(self.type)}"


class SparseAttr(DenseAttr):
    """Zeros but for the listed elements. It reads as the dense attribute that it stands for."""

    __slots__ = ("entries", "indices")
    fields = ("indices", "entries", "type")  # type: ignore[assignment]
    indices: DenseAttr
    entries: DenseAttr

    def __new__(cls, indices: DenseAttr, entries: DenseAttr, type: Type) -> Self:
        return cls.intern(indices, entries, type)

    def __getattr__(self, name: str) -> bytes:
        """Fills `_stored` on first use."""
        if name != "_stored":
            raise AttributeError(name)
        shape, size = self.type.static_shape, storage_bytes(self.type.element)
        data, stored = bytearray(size * self.type.element_count), self.entries.stored_bits()
        # Of two entries for one element, the first counts.
        for number, index in reversed(list(enumerate(self.coordinates()))):
            offset = 0
            for position, extent in zip(index, shape):
                offset = offset * extent + position
            bits = stored[number % len(stored)]
            data[offset * size : (offset + 1) * size] = bits.to_bytes(size, "little")
        self._stored = bytes(data)
        return self._stored

    def coordinates(self) -> list[list[int]]:
        flat, rank = [int(value.real) for value in self.indices.values()], self.type.rank
        return [flat[i * rank : (i + 1) * rank] for i in range(self.entries.type.element_count)]

    def render(self, show: Show) -> str:
        indices = self.indices.literal(allow_hex=False)
        body = f"{indices}, {self.entries.literal()}" if self.indices.data else ""
        return f"sparse<{body}> : {show(self.type)}"


class DenseStringsAttr(TypedAttr):
    """A tensor of a type that is no number. A splat holds one string."""

    __slots__ = ("values",)
    fields = ("values", "type")
    values: tuple[str, ...]

    def __new__(cls, values: Sequence[str], type: Type) -> Self:
        return cls.intern(tuple(values[:1] if len(set(values)) == 1 else values), type)

    def render(self, show: Show) -> str:
        return f"dense<{nest(list(map(quote, self.values)), self.type)}> : {show(self.type)}"


def nest(items: list[str], type: Type) -> str:
    """The elements of a shaped type in nested lists; a single one bare."""
    if len(items) <= 1:
        return "".join(items)
    for size in reversed(type.static_shape):
        items = [f"[{', '.join(items[i : i + size])}]" for i in range(0, len(items), size)]
    return items[0]


class Resource:
    """A named blob: a model's own memory, or one from a file's trailing `{-# ... #-}`, which is
    filled in when the parser gets there."""

    __slots__ = ("alignment", "data", "name")

    def __init__(self, name: str, data: bytes | memoryview | None = None) -> None:
        self.name = name
        self.alignment = 1
        self.data = data


def is_large(attribute: object) -> bool:
    """Whether it keeps a blob alive."""
    if type(attribute) is PerCallAttr:
        return any(map(is_large, attribute.values))
    return type(attribute) is DenseAttr and type(attribute._stored) is blobs.Blob


class DenseResourceAttr(TypedAttr):
    __slots__ = ("resource",)
    fields = ("resource", "type")
    resource: Resource

    @property
    def data(self) -> bytes | memoryview:
        """Raises a `ValueError` that says why, if the file does not have them."""
        name, data = self.resource.name, self.resource.data
        if data is None:
            raise ValueError(f"the resource '{name}', which is not in the file: {ELIDED}")
        if len(data) != (size := self.type.element_count * storage_bytes(self.type.element)):
            raise ValueError(f"the resource '{name}', which has {len(data)} bytes and not {size}")
        return data

    def render(self, show: Show) -> str:
        return f"dense_resource<{quote_if_needed(self.resource.name)}> : {show(self.type)}"


class PerCallAttr(TypedAttr):
    """The constants of equal kernels, while one kernel is scheduled for them all."""

    __slots__ = ("values",)
    fields = ("values", "type")
    values: tuple[TypedAttr, ...]

    def render(self, show: Show) -> str:
        return f"#insitu.per_call<{', '.join(map(show, self.values))}> : {show(self.type)}"


def per_call(values: Sequence[TypedAttr]) -> TypedAttr:
    """Of one type."""
    return values[0] if len(set(values)) == 1 else PerCallAttr(tuple(values), values[0].type)


class DialectAttr(Attribute):
    """`#name<body>`, kept as text: `DialectAttr("arith.fastmath", "<fast>")`."""

    __slots__ = fields = ("name", "body", "type")
    name: str
    body: str
    type: Type | None

    def __new__(cls, name: str, body: str = "", type: Type | None = None) -> Self:
        return cls.intern(name, body, type)

    def render(self, show: Show) -> str:
        return f"#{self.name}{self.body}" + (f" : {show(self.type)}" if self.type else "")


class LocationAttr(Attribute):
    """`loc(...)`. The pieces stand between the parentheses: text, and the attributes within."""

    __slots__ = fields = ("pieces",)
    pieces: tuple[str | Attribute, ...]

    def __new__(cls, *pieces: str | Attribute) -> Self:
        return cls.intern(pieces)

    def render(self, show: Show) -> str:
        texts, previous = [], None
        for piece in self.pieces:
            text = piece if isinstance(piece, str) else show(piece)
            is_member = isinstance(piece, LocationAttr) and previous != "fused<"
            texts.append(text[4:-1] if is_member and text.startswith("loc(") else text)
            previous = piece
        return f"loc({''.join(texts)})"

    def file_position(self) -> str | None:
        """The first `file:line:column` within. In a call stack, that is the innermost frame."""
        return next(self.file_positions(), None)

    def file_positions(self) -> Iterator[str]:
        pending: list[str | Attribute] = [self]
        seen = set()
        while pending:
            piece = pending.pop()
            if isinstance(piece, LocationAttr) and piece not in seen:
                seen.add(piece)
                pending += reversed(piece.pieces)
            elif isinstance(piece, str) and (found := _FILE_POSITION.match(piece)):
                yield _unquoted(found[1]) + found[2]

    @property
    def name(self) -> str | None:
        """Of `loc("name")` or `loc("name"(...))`."""
        found = _LOCATION_NAME.fullmatch(str(self.pieces[0]))
        return _unquoted(found[1]) if found else None


def _unquoted(text: str) -> str:
    return _ESCAPE.sub(_unescaped, text.encode()).decode(errors="replace")


def _unescaped(match: re.Match[bytes]) -> bytes:
    """Control characters stay escaped, since the name goes to a terminal."""
    byte = bytes.fromhex(match[1].decode()) if match[1] else b"\\"
    return match[0] if byte < b" " else byte


class DistinctAttr(Attribute):
    """Equal to no other attribute. Its number means something only within one file."""

    __slots__ = fields = ("identity", "number", "value")
    identity: object
    number: int
    value: Attribute

    def __new__(cls, number: int, value: Attribute) -> Self:
        return cls.intern(object(), number, value)

    def spell(self, number: int, show: Show) -> str:
        return f"distinct[{number}]<{'' if self.value is UNIT else show(self.value)}>"

    def render(self, show: Show) -> str:
        return self.spell(self.number, show)


UNIT = UnitAttr()
TRUE, FALSE = IntegerAttr(1, I1), IntegerAttr(0, I1)
