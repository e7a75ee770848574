"""Parses numbers, and the `dense<...>` and `array<...>` attributes that hold many."""

from __future__ import annotations

import binascii
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NoReturn

from .. import ir, limits
from ..ir import Type, floats
from ..ir.attributes import ELIDED, DenseStringsAttr, SparseAttr, storage_bytes, wrap_integer
from .hex_weights import CUT
from .lexer import DIGITS, Lexer

if TYPE_CHECKING:
    from .values import ValueParser

Literal = tuple[str, int]  # The text of a number or of a flat list of them, and its offset.

NUMBER = (ir.IntegerType, ir.IndexType, ir.FloatType)
_ITEM = re.compile(r"-?\d++(?:\.\d*+(?:[eE][-+]?\d++)?)?", re.ASCII)
_FLAT_LIST = re.compile(rf"\[{_ITEM.pattern}(?:, ?{_ITEM.pattern})*+\]", re.ASCII)


def number(lexer: Lexer) -> str:
    if lexer.token in ("true", "false"):
        return lexer.advance()
    sign = "-" if lexer.accept("-") else ""
    if lexer.token[:1] not in DIGITS:
        raise _elided(lexer, lexer.start) if lexer.token == "..." else lexer.expected("a number")
    return sign + lexer.advance()


def to_bits(lexer: Lexer, literal: str, type: Type, offset: int) -> int:
    if literal in ("true", "false"):
        if type is not ir.I1:
            raise lexer.error(f"expected i1 type for '{literal}'", offset)
        return int(literal == "true")
    if isinstance(type, ir.FloatType):
        if "." in literal:
            return floats.encode(float(literal), type.format)
        if not literal.startswith("0x"):
            raise lexer.error("a float needs a decimal point, or its bits in hexadecimal", offset)
        if int(literal, 16) >> type.width:
            raise lexer.error("hexadecimal float constant out of range for type", offset)
        return int(literal, 16)
    if not isinstance(type, ir.IntegerType | ir.IndexType) or "." in literal:
        raise lexer.error(f"'{literal}' is not valid for type '{type}'", offset)
    value, limit = lexer.to_integer(literal, offset), 1 << type.width
    signedness = type.signedness if isinstance(type, ir.IntegerType) else "s"
    lowest = 0 if signedness == "u" else -limit // 2
    if not lowest <= value < (limit // 2 if signedness == "s" else limit):
        raise lexer.error(f"integer constant out of range for '{type}'", offset)
    return value % limit


def cut_out(lexer: Lexer, text: str) -> bytes | memoryview | None:
    """The bytes of a hex string that was cut when the file was read."""
    return lexer.weights.get(text.rpartition(CUT)[2]) if lexer.weights and CUT in text else None


def unhex(lexer: Lexer, text: str, offset: int) -> bytes:
    try:
        if not text.startswith("0x"):
            raise ValueError
        return binascii.a2b_hex(text[2:])
    except ValueError:
        if "..." in text:
            raise _elided(lexer, offset) from None
        raise lexer.error("expected a string of hex digits that starts with 0x", offset) from None


def _elided(lexer: Lexer, offset: int) -> Exception:
    return lexer.error(f"the elements of this constant are not in the file: {ELIDED}", offset)


def opaque(parser: ValueParser, type: Type | None = None) -> NoReturn:
    """Until 2022, MLIR printed this in place of a large constant."""
    raise _elided(parser, parser.start)


def dense_array(parser: ValueParser) -> ir.DenseArrayAttr:
    def element(type: Type) -> int:
        offset = parser.start
        bits = to_bits(parser, number(parser), type, offset)
        return bits if isinstance(type, ir.FloatType) else wrap_integer(bits, type)

    parser.expect_each("array", "<")
    start, type = parser.start, parser.type()
    if not isinstance(type, ir.IntegerType | ir.FloatType) or (
        type is not ir.I1 and type.width % 8
    ):
        raise parser.error("an array holds i1, or integers or floats of whole bytes", start)
    values = parser.separated(lambda: element(type)) if parser.accept(":") else []
    parser.expect(">")
    return ir.DenseArrayAttr(type, values)


class _Elements:
    """The numbers or strings of a literal, which are read before their type is known."""

    def __init__(self, parser: ValueParser) -> None:
        self._parser, self._start = parser, parser.start
        self._literals: list[Literal] = []
        self._count = 0
        self._strings: list[str] = []
        self.shape = () if parser.token == ">" else self._nested()

    def _number(self) -> None:
        offset = self._parser.start
        self._add(number(self._parser), offset)

    def _add(self, text: str, offset: int) -> int:
        count = text.count(",") + 1
        self._literals.append((text, offset))
        self._count += count
        if self._count > limits.LISTED_ELEMENTS:
            raise self._error(f"a list has at most {limits.LISTED_ELEMENTS} elements; use hex")
        return count

    def _each(self) -> Iterator[Literal]:
        for text, offset in self._literals:
            if text[0] == "[":
                yield from ((item[0], offset + item.start()) for item in _ITEM.finditer(text))
            else:
                yield text, offset

    def _nested(self) -> tuple[int, ...]:
        parser, start = self._parser, self._parser.start
        if parser.token == "[":
            if flat := _FLAT_LIST.match(parser.text, start):
                parser.seek(flat.end())
                return (self._add(flat[0], start),)
            with parser.nested():
                shapes = parser.delimited("[", self._nested)
            if len(set(shapes)) > 1:
                raise parser.error("tensor literal is invalid; ranks are not consistent", start)
            return (len(shapes), *(shapes[0] if shapes else ()))
        if parser.at_string():
            self._strings.append(parser.string())
        elif parser.token != "(":
            self._number()
        elif len(parser.delimited("(", self._number)) != 2:
            raise parser.error("expected two numbers in parentheses", start)
        return ()

    def _error(self, message: str) -> Exception:
        return self._parser.error(message, self._start)

    def _check_count(self, count: int, parts: int, type: Type) -> None:
        if self.shape and self.shape != type.shape:
            found, wanted = list(self.shape), list(type.shape)
            raise self._error(f"inferred shape of elements literal {found} is not {wanted}")
        if count != parts * type.element_count and (self.shape or count != parts):
            raise self._error(f"{count} elements do not fill type '{type}'")

    def strings(self, type: Type) -> DenseStringsAttr:
        if self._literals:
            raise self._error(f"expected strings as the elements of type '{type.element}'")
        self._check_count(len(self._strings), 1, type)
        return DenseStringsAttr(self._strings, type)

    def numbers(self, type: Type) -> ir.DenseAttr:
        element = type.element.part if isinstance(type.element, ir.ComplexType) else type.element
        if not isinstance(element, NUMBER):
            raise self._error(f"expected a type of numbers, but found '{type}'")
        if self._strings:
            if self.shape:
                raise self._error(f"expected numbers as the elements of type '{type.element}'")
            text = self._strings[0]
            given = cut_out(self._parser, text) or unhex(self._parser, text, self._start)
            return _from_bytes(self._parser, given, type, self._start)
        self._check_count(self._count, 1 if element is type.element else 2, type)
        size, data = storage_bytes(element), bytearray()
        _check_bytes(self._parser, size * self._count, self._start)
        for text, offset in self._each():
            data += to_bits(self._parser, text, element, offset).to_bytes(size, "little")
        return ir.DenseAttr(bytes(data), type)


def dense(parser: ValueParser, type: Type | None = None) -> ir.TypedAttr:
    """`type` is given where the text has none."""
    parser.expect("dense")
    elements = parser.enclosed("<", lambda: _Elements(parser))
    type = type or parser.elements_type()
    is_numeric = isinstance(type.element, (*NUMBER, ir.ComplexType))
    return elements.numbers(type) if is_numeric else elements.strings(type)


def sparse(parser: ValueParser, type: Type | None = None) -> SparseAttr:
    start = parser.start
    parser.expect_each("sparse", "<")
    is_empty, indices = parser.token == ">", _Elements(parser)
    if not is_empty:
        parser.expect(",")
    values = _Elements(parser)
    parser.expect(">")
    type = type or parser.elements_type()
    shape = indices.shape or (0 if is_empty else 1, type.rank)
    if shape[1:] != (type.rank,) and (len(shape), type.rank) != (1, 1):
        raise parser.error(f"expected {type.rank} coordinates for each sparse element", start)
    found = SparseAttr(
        indices.numbers(ir.TensorType(shape, ir.I64)),
        values.numbers(ir.TensorType(shape[:1], type.element)),
        type,
    )
    _check_bytes(parser, type.element_count * storage_bytes(type.element), start)
    for index in found.coordinates():
        if not all(0 <= position < size for position, size in zip(index, type.static_shape)):
            raise parser.error(f"sparse index {index} is not contained within '{type}'", start)
    return found


def _check_bytes(lexer: Lexer, size: int, start: int) -> None:
    if size > limits.REPEATED_BYTES:
        message = f"this stands for {size} bytes, over the limit of {limits.REPEATED_BYTES}"
        raise lexer.error(message, start)


def _from_bytes(lexer: Lexer, data: bytes | memoryview, type: Type, start: int) -> ir.DenseAttr:
    count, size = type.element_count, storage_bytes(type.element)
    if type.element is ir.I1:
        if data in (b"\x00", b"\xff"):
            return ir.DenseAttr(bytes([data[0] & 1]), type)
        if len(data) == (count + 7) // 8:
            return ir.DenseAttr(bytes(data[i >> 3] >> (i & 7) & 1 for i in range(count)), type)
        data = bytes(data).translate(b"\x00" + b"\x01" * 255)
    if len(data) not in (size, size * count):
        raise lexer.error(f"{len(data)} bytes of hex data do not fill type '{type}'", start)
    return ir.DenseAttr(data, type)
