"""Parses types and attributes, which nest in each other."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .. import ir, limits
from ..errors import Source
from ..ir import Attribute, Type
from ..ir.attributes import DistinctAttr, Resource, scalar_from_bits
from ..ir.floats import FORMATS
from . import affine, literals, locations
from .lexer import Lexer
from .literals import NUMBER

_INTEGER_TYPE = re.compile(r"([su]?)i(\d{1,9})\Z", re.ASCII)
_WIDEST_INTEGER = 2**24 - 1
_DIMENSION = re.compile(r"\s*(?:(\d+)|(\?)|\[\s*(\d+)\s*\])\s*x", re.ASCII)
# Spellings simple enough to serve as their own cache key.
_FLAT_TYPE = re.compile(r"\w+<[^<>]*(?:<[^<>]*>[^<>]*)?>")
_FLAT_SIGNATURE = re.compile(
    r"\([\w<>?, ]*\) -> (?:\([\w<>?, ]*\)|\w+(?:<[\w?]*>)?)(?=\n\s*+[^<])", re.ASCII
)
_FLAT_MAP = re.compile(r"affine_map<[^<>]*->[^<>]*>")
_ALIAS_USE = re.compile(r'"(?:[^"\\]|\\.)*"|[#!][\w$.-]+')
_NAMED_BODY = re.compile(r"<([A-Za-z][\w.]*)(<.*>)?>", re.ASCII)  # `#a<b<c>>` is `#a.b<c>`.
_BRACKETED_TYPES = ("tensor", "memref", "vector", "complex", "tuple")


class ValueParser(Lexer):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.type_aliases: dict[str, Type] = {}
        self.attribute_aliases: dict[str, Attribute] = {}
        self.alias_lengths: dict[str, int] = {}
        self.resources: dict[str, Resource] = {}
        self.depth = 0
        self._types: dict[str, Type] = {"index": ir.INDEX, "none": ir.NONE}
        self._signatures_by_text: dict[str, ir.FunctionType] = {}
        self._maps: dict[str, Attribute] = {}
        self._distinct: dict[int, DistinctAttr] = {}

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.enter_nesting()
        try:
            yield
        finally:
            self.depth -= 1

    def enter_nesting(self) -> None:
        if self.depth >= limits.NESTING:
            raise self.error(f"nesting is deeper than the limit of {limits.NESTING}")
        self.depth += 1

    # Types.

    def at_type(self) -> bool:
        token = self.token
        return (
            token in _BRACKETED_TYPES
            or token in self._types
            or token in FORMATS
            or token[:1] in ("(", "!")
            or _INTEGER_TYPE.match(token) is not None
        )

    def type(self) -> Type:
        token = self.token
        if token in _BRACKETED_TYPES:
            match = _FLAT_TYPE.match(self.text, self.start)
            known = self._types.get(match[0]) if match else None
            if match and known:
                self.seek(match.end())
                return known
            with self.nested():
                type = self._bracketed_type()
            # An arrow inside the brackets can end the match early.
            if match and "->" not in match[0] and '"' not in match[0] and "//" not in match[0]:
                self._types[match[0]] = type
            return type
        if token == "(":
            return self.function_type()
        if token not in self._types:
            if token[:1] == "!":
                return self._dialect_type()
            self._types[token] = self._scalar_type()
        return self._types[self.advance()]

    def types(self) -> list[Type]:
        """Any number of types between commas."""
        return self.separated(self.type) if self.at_type() else []

    def result_types(self) -> list[Type]:
        """What follows an arrow."""
        return self.delimited("(", self.type) if self.token == "(" else [self.type()]

    def function_type(self) -> ir.FunctionType:
        match = _FLAT_SIGNATURE.match(self.text, self.start)
        if match and match[0] in self._signatures_by_text:
            self.seek(match.end())
            return self._signatures_by_text[match[0]]
        self.enter_nesting()
        inputs = self.delimited("(", self.type)
        self.expect("->")
        results = self.result_types()
        self.depth -= 1
        type = ir.FunctionType(inputs, results)
        if match and self.start >= match.end() and not self.text[match.end() : self.start].strip():
            self._signatures_by_text[match[0]] = type
        return type

    def _scalar_type(self) -> Type:
        if self.token in FORMATS:
            return ir.FloatType(self.token)
        match = _INTEGER_TYPE.match(self.token)
        if match is None:
            raise self.expected("a type")
        if int(match[2]) > _WIDEST_INTEGER:
            raise self.error(f"integer bitwidth is limited to {_WIDEST_INTEGER} bits")
        return ir.IntegerType(int(match[2]), "s" if match[1] == "s" else "u" if match[1] else "")

    def _dialect_type(self) -> Type:
        if self.token in self.type_aliases and not self._at_body():
            return self.type_aliases[self.advance()]
        return ir.DialectType(*self._dialect_symbol())

    def _at_body(self) -> bool:
        return self.text.startswith("<", self.end)

    def _dialect_symbol(self) -> tuple[str, str]:
        has_body = self._at_body()
        if "." not in self.token and not has_body:
            raise self.error(f"undefined alias '{self.token}'")
        if len(self.token) < 2:
            raise self.error(f"expected the name of a dialect after '{self.token}'")
        start, name, body = self.start, self.advance()[1:], ""
        if has_body:
            written = self.balanced()
            self.limit_aliases(start)
            body = _ALIAS_USE.sub(self._expand_alias, written)
        short = None if "." in name else _NAMED_BODY.fullmatch(body)
        return (f"{name}.{short[1]}", short[2] or "") if short else (name, body)

    def aliased_length(self, start: int) -> int:
        """The characters that the aliases between `start` and here stand for."""
        uses = _ALIAS_USE.findall(self.text, start, self.start)
        return sum(self.alias_lengths.get(use, 0) for use in uses)

    def limit_aliases(self, start: int) -> None:
        """Aliases of aliases can stand for a text of exponential length."""
        if self.aliased_length(start) > limits.ALIAS_CHARACTERS:
            message = f"the aliases here stand for over {limits.ALIAS_CHARACTERS} characters"
            raise self.error(message, start)

    def _expand_alias(self, match: re.Match[str]) -> str:
        """Text that we keep as it is must not depend on the file's alias definitions."""
        found = self.attribute_aliases.get(match[0]) or self.type_aliases.get(match[0])
        return match[0] if found is None else str(found)

    def _bracketed_type(self) -> Type:
        start, kind = self.start, self.advance()
        if kind == "tuple":
            return ir.TupleType(self.delimited("<", self.type))
        self.expect("<")
        try:
            type = ir.ComplexType(self.type()) if kind == "complex" else self._shaped_type(kind)
            if isinstance(type, ir.ComplexType) and not isinstance(
                type.part, ir.IntegerType | ir.FloatType
            ):
                raise ValueError("invalid element type for complex")
        except ValueError as error:
            raise self.error(str(error), start) from None
        self.expect(">")
        return type

    def dimensions(self) -> tuple[list[int | None], list[bool]]:
        """`4x?x[8]x`: the sizes, and which are scalable. Read as text: `0xf32` is no number."""
        sizes: list[int | None] = []
        scalable, offset = [], self.start
        while match := _DIMENSION.match(self.text, offset):
            size = None if match[2] else self.to_integer(match[1] or match[3], offset)
            if size is not None and size >= 2**63:
                raise self.error("invalid dimension", offset)
            sizes.append(size)
            scalable.append(bool(match[3]))
            offset = match.end()
            if len(sizes) > limits.RANK:
                raise self.error(f"the rank is over the limit of {limits.RANK}")
        self.seek(offset)
        return sizes, scalable

    def _shaped_type(self, kind: str) -> Type:
        unranked = kind != "vector" and self.accept("*")
        if unranked:
            if not self.token.startswith("x"):
                raise self.expected("'x' in dimension list")
            self.seek(self.start + 1)
        shape, scalable = ([], []) if unranked else self.dimensions()
        element = self.type()
        extras = self.separated(self._type_attribute) if self.accept(",") else []
        if kind == "vector":
            if not isinstance(element, (*NUMBER, ir.DialectType)):
                raise ValueError("vector elements must be int/index/float type")
            if extras or not all(shape):
                raise ValueError("vector types must have positive constant sizes")
            return ir.VectorType([size or 0 for size in shape], element, scalable)
        allowed = (*NUMBER, ir.ComplexType, ir.VectorType, ir.DialectType)
        if any(scalable):
            raise ValueError(f"a {kind} has no scalable dimensions")
        if not isinstance(element, allowed if kind == "tensor" else (*allowed, ir.BaseMemRefType)):
            raise ValueError(f"invalid {kind} element type")
        if kind == "memref":
            return _memref_type(None if unranked else shape, element, extras)
        if len(extras) > (0 if unranked else 1):
            raise ValueError("only a ranked tensor has an encoding, and only one")
        return (
            ir.UnrankedTensorType(element) if unranked else ir.TensorType(shape, element, *extras)
        )

    def _type_attribute(self) -> Attribute:
        if self.token == "offset":
            from .legacy import strided_layout

            return strided_layout(self)
        return self.attribute()

    # Attributes.

    def attribute(self, type: Type | None = None) -> Attribute:
        """`type` is that of a number or of elements that are written without one."""
        token, start = self.token, self.start
        alias = self.attribute_aliases.get(token)
        if alias is not None and not self._at_body():
            self.advance()
            if isinstance(alias, ir.LocationAttr):  # Unlike an op's, it may be printed in full.
                self.limit_aliases(start)
            return alias
        if token == "loc":
            location = locations.location(self)
            self.limit_aliases(start)
            return location
        if self.at_number():
            literal = literals.number(self)
            if type is None:
                type = self.type() if self.accept(":") else ir.F64 if "." in literal else ir.I64
            return scalar_from_bits(literals.to_bits(self, literal, type, start), type)
        if self.at_string():
            value = self.string()
            return ir.StringAttr(value, self.type() if type is None and self.accept(":") else None)
        if token[:1] == "@":
            return self.symbol_ref()
        if token[:1] == "#":
            name, body = self._dialect_symbol()
            return ir.DialectAttr(name, body, self.type() if self.accept(":") else None)
        if token in _ELEMENTS:
            return _ELEMENTS[token](self, type and self._checked_elements_type(type, start))
        if token in _KEYWORD_ATTRIBUTES:
            with self.nested():
                return _KEYWORD_ATTRIBUTES[token](self)
        if self.at_type():
            return ir.TypeAttr(self.type())
        raise self.expected("an attribute")

    def symbol_ref(self) -> ir.SymbolRefAttr:
        path = [self.symbol_name()]
        while self.token == ":" and self.peek() == ":":
            self.expect_each(":", ":")
            path.append(self.symbol_name())
        return ir.SymbolRefAttr(*path)

    def dictionary(self) -> dict[str, Attribute]:
        entries: dict[str, Attribute] = {}

        def entry() -> None:
            start, key = self.start, self.keyword_or_string()
            if not key or key in entries:
                raise self.error(f"duplicate or empty key '{key}' in dictionary attribute", start)
            entries[key] = self.attribute() if self.accept("=") else ir.UNIT

        self.delimited("{", entry)
        return entries

    def _affine_map(self) -> Attribute:
        match = _FLAT_MAP.match(self.text, self.start)
        if match and match[0] in self._maps:
            self.seek(match.end())
            return self._maps[match[0]]
        found = affine.affine_map(self)
        if match:
            self._maps[match[0]] = found
        return found

    def size(self) -> int | None:
        return None if self.accept("?") else self.integer(64)

    def _strided(self) -> Attribute:
        self.expect_each("strided", "<")
        layout = ir.StridedLayout(self.delimited("[", self.size))
        if self.token == ",":
            self.expect_each(",", "offset", ":")
            layout = ir.StridedLayout(layout.strides, self.size())
        self.expect(">")
        return layout

    def resource(self, name: str) -> Resource:
        return self.resources.setdefault(name, Resource(name, self.weights.get(name)))

    def _dense_resource(self, type: Type | None) -> Attribute:
        self.advance()
        resource = self.resource(self.enclosed("<", self.keyword_or_string))
        return ir.DenseResourceAttr(resource, type or self.elements_type())

    def elements_type(self) -> Type:
        self.expect(":")
        start = self.start
        return self._checked_elements_type(self.type(), start)

    def _checked_elements_type(self, type: Type, start: int) -> Type:
        if not isinstance(type, ir.ShapedType) or not type.is_static:
            raise self.error("elements literal must have a shaped type of static shape", start)
        return type

    def _distinct_attribute(self) -> Attribute:
        start = self.start
        self.expect_each("distinct", "[")
        if self.token == "-":
            raise self.expected("a distinct ID")
        number = self.integer(65)
        self.expect("]")
        value = self.enclosed("<", lambda: ir.UNIT if self.token == ">" else self.attribute())
        found = self._distinct.setdefault(number, DistinctAttr(number, value))
        if found.value is not value:
            raise self.error(f"distinct[{number}] already refers to '{found.value}'", start)
        return found


def _memref_type(shape: list[int | None] | None, element: Type, extras: list[Attribute]) -> Type:
    layout = (
        extras.pop(0) if extras and isinstance(extras[0], ir.StridedLayout | ir.AffineMap) else None
    )
    if len(extras) > 1 or (extras and isinstance(extras[0], ir.StridedLayout | ir.AffineMap)):
        raise ValueError("a memref has at most one layout, and then one memory space")
    space = extras[0] if extras else None
    if isinstance(space, ir.IntegerAttr) and space.value == 0:
        space = None
    if not isinstance(space, ir.IntegerAttr | ir.StringAttr | ir.DictAttr | ir.DialectAttr | None):
        raise ValueError("unsupported memory space attribute")
    if shape is None:
        if layout is not None:
            raise ValueError("an unranked memref cannot have a layout")
        return ir.UnrankedMemRefType(element, space)
    if isinstance(layout, ir.AffineMap | ir.StridedLayout):
        rank = layout.dim_count if isinstance(layout, ir.AffineMap) else len(layout.strides)
        if rank != len(shape):
            raise ValueError(f"memref layout mismatch between rank {len(shape)} and {rank}")
    is_identity = isinstance(layout, ir.AffineMap) and layout.is_identity
    return ir.MemRefType(shape, element, None if is_identity else layout, space)


_WORDS = {"true": ir.TRUE, "false": ir.FALSE, "unit": ir.UNIT}
_KEYWORD_ATTRIBUTES: dict[str, Callable[[ValueParser], Attribute]] = {
    "[": lambda parser: ir.ArrayAttr(parser.delimited("[", parser.attribute)),
    "{": lambda parser: ir.DictAttr(parser.dictionary()),
    **dict.fromkeys(_WORDS, lambda parser: _WORDS[parser.advance()]),
    "affine_map": ValueParser._affine_map,
    "affine_set": affine.affine_set,
    "strided": ValueParser._strided,
    "array": literals.dense_array,
    "distinct": ValueParser._distinct_attribute,
}
_ELEMENTS: dict[str, Callable[[ValueParser, Type | None], Attribute]] = {
    "dense": literals.dense,
    "sparse": literals.sparse,
    "opaque": literals.opaque,
    "dense_resource": ValueParser._dense_resource,
}
