"""`vector.print`, which writes a value, a string or punctuation to standard output."""

from __future__ import annotations

from ...ir import Operation, define
from ...syntax import Directive, OpState, Parser, Printer
from ..common import props
from ..common.constraints import ANY_INTEGER, FLOAT, INDEX, VECTOR, one_of, optional

_PUNCTUATION = props.dialect_enum(
    "vector.punctuation", ("no_punctuation", "newline", "comma", "open", "close")
)
_CLAUSES = {"str": "stringLiteral", "punctuation": "punctuation"}


def _parse_clauses(parser: Parser, state: OpState) -> None:
    """Each at most once, in any order."""
    unread = dict(_CLAUSES)
    while parser.token in unread:
        parser.prop(state, unread.pop(parser.advance()))


def _show_clauses(printer: Printer, op: Operation) -> str:
    return "".join(
        f" {keyword} {printer.prop(op, name)}"
        for keyword, name in _CLAUSES.items()
        if op.props[name] != op.definition.defaults[name]
    )


@define(
    "vector.print",
    operands={"source": optional(one_of(VECTOR, ANY_INTEGER, INDEX, FLOAT))},
    props={
        "punctuation": _PUNCTUATION.defaulting_to("newline"),
        "stringLiteral": props.STRING.optional(),
    },
    format=[
        "[[ $source^ : type($source) ]]",
        Directive(_parse_clauses, _show_clauses, tuple(_CLAUSES.values()), spaced=False),
        "attrs",
    ],
)
def _verify(op: Operation) -> None:
    has_more = op.operands or op.props["punctuation"] != "newline"
    if op.props["stringLiteral"] is not None and has_more:
        raise op.error("prints a string without any value or punctuation")
