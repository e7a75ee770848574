"""Kinds of properties: how a plain Python value is written as an attribute and in custom form."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ... import ir
from ...ir import Attribute, Prop, Type
from ...ir.attributes import quote, quote_if_needed, wrap_integer
from ...syntax import Parser, Printer
from ...syntax.format import FLAG_DESCRIPTION

A = TypeVar("A")

DYNAMIC = -(2**63)  # How attributes spell a size or offset that is an operand.


def require(value: object, kind: type[A] | tuple[type[A], ...]) -> A:
    if not isinstance(value, kind):
        raise ValueError
    return value


def attribute(description: str, *kinds: type[Attribute]) -> Prop:
    """The value is the attribute itself."""
    return Prop(description, lambda value: require(value, kinds), lambda value: value)


def restricted(prop: Prop, description: str, accepts: Callable[[Any], bool]) -> Prop:
    def check(value: Any) -> Any:
        if not accepts(value):
            raise ValueError
        return value

    parse = prop.parse
    return prop._replace(
        description=f"{prop.description} {description}",
        decode=lambda value: check(prop.decode(value)),
        parse=None if parse is None else lambda parser: check(parse(parser)),
    )


def _fitting(value: int, type: Type) -> int:
    if wrap_integer(value, type) != value:
        raise ValueError
    return value


def integer(type: Type) -> Prop:
    """An int."""

    def decode(value: Attribute) -> int:
        if not isinstance(value, ir.IntegerAttr) or value.type is not type:
            raise ValueError
        return value.value

    return Prop(
        f"{type} attribute",
        decode,
        lambda value: ir.IntegerAttr(value, type),
        lambda parser: _fitting(parser.integer(), type),
        lambda _, value: str(value),
        Parser.at_number,
    )


def array_of(item: Prop) -> Prop:
    """A tuple, written `[a, b]`."""
    return Prop(
        f"array of {item.description}",
        lambda value: tuple(map(item.decode, require(value, ir.ArrayAttr).values)),
        lambda values: ir.ArrayAttr(map(item.encode, values)),
        starts=lambda parser: parser.token == "[",
    )


def dense_array(type: Type, dynamic: bool = False) -> Prop:
    """A tuple of ints: `array<i64: 1, 2>`, or `[1, 2]` in custom form. Dynamic ones are None."""

    def decode(value: Attribute) -> tuple[int | None, ...]:
        if not isinstance(value, ir.DenseArrayAttr) or value.element is not type:
            raise ValueError
        return tuple(None if dynamic and item == DYNAMIC else item for item in value.values)

    def parse(parser: Parser) -> tuple[int, ...]:
        return tuple(_fitting(item, type) for item in parser.delimited("[", parser.integer))

    return Prop(
        f"{type} dense array attribute",
        decode,
        lambda values: ir.DenseArrayAttr(type, (DYNAMIC if v is None else v for v in values)),
        parse,
        lambda _, values: str(list(values)),
        lambda parser: parser.token == "[",
    )


def dense_integers(type: Type) -> Prop:
    """A tuple of ints, as the elements of a tensor."""

    def decode(value: Attribute) -> tuple[int, ...]:
        if not isinstance(value, ir.DenseAttr) or value.type.element is not type:
            raise ValueError
        return tuple(int(item.real) for item in value.values())

    def encode(items: Sequence[int]) -> Attribute:
        return ir.DenseAttr.from_values(items, ir.TensorType([len(items)], type))

    return dense_array(type)._replace(
        description=f"{type} elements attribute", decode=decode, encode=encode
    )


def _keyword(cases: Sequence[str]) -> dict[str, Any]:
    def parse(parser: Parser) -> str:
        return cases[cases.index(parser.keyword_or_string())]

    return {
        "parse": parse,
        "show": lambda _, value: quote_if_needed(value),
        "starts": lambda parser: parser.token in cases,
    }


def integer_enum(cases: Sequence[str], type: Type = ir.I64, first: int = 0) -> Prop:
    """One of `cases`, as a str. The generic form holds its number."""

    def decode(value: Attribute) -> str:
        position: int = integer(type).decode(value) - first
        if not 0 <= position < len(cases):
            raise ValueError
        return cases[position]

    def encode(case: str) -> Attribute:
        return ir.IntegerAttr(cases.index(case) + first, type)

    return Prop(f"one of {', '.join(cases)}", decode, encode, **_keyword(cases))


def _dialect_body(value: Attribute, name: str) -> str:
    if not isinstance(value, ir.DialectAttr) or value.name != name:
        raise ValueError
    return value.body[1:-1].strip()


def _in_angles(name: str, decode: Callable[[Attribute], Any]) -> Callable[[Parser], Any]:
    def parse(parser: Parser) -> Any:
        if parser.token != "<":
            return decode(parser.attribute())
        return decode(ir.DialectAttr(name, parser.balanced()))

    return parse


def dialect_enum(name: str, cases: Sequence[str]) -> Prop:
    """One of `cases`, as a str: `#name<case>`, or `<case>` in custom form."""

    def decode(value: Attribute) -> str:
        return cases[cases.index(_dialect_body(value, name))]

    return Prop(
        f"#{name} with one of {', '.join(cases)}",
        decode,
        lambda case: ir.DialectAttr(name, f"<{case}>"),
        _in_angles(name, decode),
        lambda _, case: f"<{case}>",
        lambda parser: parser.token == "<",
    )


def prefixed_enum(dialect: str, name: str, cases: Sequence[str]) -> Prop:
    """One of `cases`, as a str: `#dialect<name case>`, or the bare case in custom form."""

    def decode(value: Attribute) -> str:
        prefix, case = _dialect_body(value, dialect).split()
        if prefix != name:
            raise ValueError
        return cases[cases.index(case)]

    return Prop(
        f"one of {', '.join(cases)}",
        decode,
        lambda case: ir.DialectAttr(dialect, f"<{name} {case}>"),
        **_keyword(cases),
    )


def either_keyword(false: str, true: str) -> Prop:
    """A bool, of which the custom form has a word for each value."""
    return BOOL._replace(
        description=f"'{false}' or '{true}'",
        parse=lambda parser: bool((false, true).index(parser.keyword())),
        show=lambda _, value: true if value else false,
    )


def dialect_flags(name: str, flags: Sequence[str], separator: str, everything: str = "") -> Prop:
    """A frozenset of `flags`: `#name<a,b>`, or `<a,b>` in custom form. `everything` names all."""
    groups: dict[str, Sequence[str]] = {"none": (), **({everything: flags} if everything else {})}

    def decode(value: Attribute) -> frozenset[str]:
        words = (word.strip() for word in _dialect_body(value, name).split(","))
        found = frozenset(flag for word in words for flag in groups.get(word, (word,)))
        if not found.issubset(flags):
            raise ValueError
        return found

    def show(_: Printer | None, chosen: frozenset[str]) -> str:
        if everything and len(chosen) == len(flags):
            return f"<{everything}>"
        return f"<{separator.join(flag for flag in flags if flag in chosen) or 'none'}>"

    return Prop(
        f"#{name} with any of {', '.join(flags)}",
        decode,
        lambda chosen: ir.DialectAttr(name, show(None, chosen)),
        _in_angles(name, decode),
        show,
        lambda parser: parser.token == "<",
    )


def _flat_symbol(value: Attribute) -> str:
    (name,) = require(value, ir.SymbolRefAttr).path
    return name


ATTRIBUTE = attribute("any attribute", Attribute)
TYPED = attribute("typed attribute", ir.TypedAttr)
AFFINE_MAP = attribute("affine map attribute", ir.AffineMap)
I32 = integer(ir.I32)
I64 = integer(ir.I64)
INDEX = integer(ir.INDEX)
ALIGNMENT = restricted(
    I64, "that is a positive power of 2", lambda value: value > 0 and value.bit_count() == 1
).optional()
I32_ARRAY = dense_array(ir.I32)
I64_ARRAY = dense_array(ir.I64)
STATIC_SIZES = dense_array(ir.I64, dynamic=True)
BOOL = Prop(
    "bool attribute",
    lambda value: bool(integer(ir.I1).decode(value)),
    lambda value: ir.IntegerAttr(value, ir.I1),
)
# True or None. As `$name` in a format it writes nothing, so it can anchor a keyword.
FLAG = Prop(
    FLAG_DESCRIPTION,
    lambda value: bool(require(value, ir.UnitAttr)),
    lambda _: ir.UNIT,
    lambda _: True,
    lambda _, value: "",
).optional()
STRING = Prop(
    "string attribute",
    lambda value: require(value, ir.StringAttr).value,
    ir.StringAttr,
    Parser.string,
    lambda _, value: quote(value),
    Parser.at_string,
)
VISIBILITIES = ("public", "private", "nested")
VISIBILITY = restricted(STRING, f"among {VISIBILITIES}", VISIBILITIES.__contains__).optional()
# The name that an op defines, as a str.
SYMBOL_NAME = STRING._replace(
    parse=Parser.symbol_name,
    show=lambda _, name: f"@{quote_if_needed(name)}",
    starts=lambda parser: parser.token[:1] == "@",
)
# The name that an op refers to, as a str.
SYMBOL = SYMBOL_NAME._replace(
    description="flat symbol reference attribute", decode=_flat_symbol, encode=ir.SymbolRefAttr
)
TYPE = Prop("type attribute", lambda value: require(value, ir.TypeAttr).value, ir.TypeAttr)
# A dict of attributes. Copies of an op share it, so replace it rather than change it.
DICTIONARY = Prop(
    "dictionary attribute", lambda value: dict(require(value, ir.DictAttr).items), ir.DictAttr
)
