"""Parses numbers, and the `dense<...>` and `array<...>` attributes that hold many."""

from __future__ import annotations

import binascii
from typing import TYPE_CHECKING

from ..ir import (
    I1,
    ComplexType,
    DenseArrayAttr,
    DenseAttr,
    FloatType,
    IndexType,
    IntegerType,
    Type,
    floats,
)
from ..ir.attributes import storage_bytes, wrap_integer
from .lexer import DIGITS, Lexer

if TYPE_CHECKING:
    from .values import ValueParser

Literal = tuple[str, int]  # The text of a number, and its offset.


def number(lexer: Lexer) -> str:
    if lexer.token in ("true", "false"):
        return lexer.advance()
    sign = "-" if lexer.accept("-") else ""
    if lexer.token[:1] not in DIGITS:
        raise lexer.expected("a number")
    return sign + lexer.advance()


def to_bits(lexer: Lexer, literal: str, type: Type, offset: int) -> int:
    if literal in ("true", "false"):
        if type is not I1:
            raise lexer.error(f"expected i1 type for '{literal}'", offset)
        return int(literal == "true")
    if isinstance(type, FloatType):
        if "." in literal:
            return floats.encode(float(literal), type.format)
        if not literal.startswith("0x"):
            raise lexer.error("a float needs a decimal point, or its bits in hexadecimal", offset)
        if int(literal, 16) >> type.width:
            raise lexer.error("hexadecimal float constant out of range for type", offset)
        return int(literal, 16)
    if not isinstance(type, IntegerType | IndexType) or "." in literal:
        raise lexer.error(f"'{literal}' is not valid for type '{type}'", offset)
    value, limit = lexer.to_integer(literal, offset), 1 << type.width
    signedness = type.signedness if isinstance(type, IntegerType) else "s"
    lowest = 0 if signedness == "u" else -limit // 2
    if not lowest <= value < (limit // 2 if signedness == "s" else limit):
        raise lexer.error(f"integer constant out of range for '{type}'", offset)
    return value % limit


def hex_bytes(lexer: Lexer) -> bytes:
    token = lexer.token
    try:
        if not token.startswith('"0x'):
            raise ValueError
        data = binascii.a2b_hex(token[3:-1])
    except ValueError:
        raise lexer.error("expected a string of hex digits that starts with 0x") from None
    lexer.advance()
    return data


def dense_array(parser: ValueParser) -> DenseArrayAttr:
    def element(type: Type) -> int:
        offset = parser.start
        bits = to_bits(parser, number(parser), type, offset)
        return bits if isinstance(type, FloatType) else wrap_integer(bits, type)

    parser.advance()
    parser.expect("<")
    start, type = parser.start, parser.type()
    if not isinstance(type, IntegerType | FloatType) or (type is not I1 and type.width % 8):
        raise parser.error("an array holds i1, or integers or floats of whole bytes", start)
    values = parser.separated(lambda: element(type)) if parser.accept(":") else []
    parser.expect(">")
    return DenseArrayAttr(type, values)


def dense(parser: ValueParser, type: Type | None = None) -> DenseAttr:
    """`type` is given where the text has none."""
    start = parser.start
    parser.expect("dense")
    parser.expect("<")
    data = hex_bytes(parser) if parser.at_string() else None
    literals: list[Literal] = []
    shape = _nested(parser, literals) if data is None and parser.token != ">" else None
    parser.expect(">")
    type = type or parser.elements_type()
    if not isinstance(type.element, IntegerType | IndexType | FloatType | ComplexType):
        raise parser.error(f"dense elements of type '{type.element}' are not supported", start)
    if data is not None:
        return _from_bytes(parser, data, type, start)
    if shape and shape != type.shape:
        found, wanted = list(shape), list(type.shape)
        raise parser.error(f"inferred shape of elements literal {found} is not {wanted}", start)
    element = type.element.part if isinstance(type.element, ComplexType) else type.element
    parts = 1 if element is type.element else 2
    if len(literals) not in (parts * type.element_count, 0 if shape else parts) or (
        type.element_count and not literals
    ):
        raise parser.error(f"{len(literals)} numbers do not fill type '{type}'", start)
    size = storage_bytes(element)
    bits = (to_bits(parser, text, element, offset) for text, offset in literals)
    return DenseAttr(b"".join(value.to_bytes(size, "little") for value in bits), type)


def _nested(parser: ValueParser, literals: list[Literal]) -> tuple[int, ...]:
    """Append the numbers of a nested list, and return its shape."""

    def scalar() -> None:
        offset = parser.start
        literals.append((number(parser), offset))

    start = parser.start
    if parser.token == "(":
        if len(parser.delimited("(", scalar)) != 2:
            raise parser.error("expected two numbers in parentheses", start)
        return ()
    if parser.token != "[":
        scalar()
        return ()
    with parser.nested():
        shapes = parser.delimited("[", lambda: _nested(parser, literals))
    if len(set(shapes)) > 1:
        raise parser.error("tensor literal is invalid; ranks are not consistent", start)
    return (len(shapes), *(shapes[0] if shapes else ()))


def _from_bytes(lexer: Lexer, data: bytes, type: Type, start: int) -> DenseAttr:
    count, size = type.element_count, storage_bytes(type.element)
    if type.element is I1:
        if data in (b"\x00", b"\xff"):
            return DenseAttr(bytes([data[0] & 1]), type)
        if len(data) == (count + 7) // 8:
            return DenseAttr(bytes(data[i >> 3] >> (i & 7) & 1 for i in range(count)), type)
        data = data.translate(b"\x00" + b"\x01" * 255)
    if len(data) not in (size, size * count):
        raise lexer.error(f"{len(data)} bytes of hex data do not fill type '{type}'", start)
    return DenseAttr(data, type)
