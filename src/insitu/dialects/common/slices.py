"""Lists that mix constants and index values, and the slices that three of them make."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ...ir import INDEX, Builder, IntegerAttr, Operation, Shape, Type, Value
from ...syntax import Directive, OpState, Parser, Printer
from ...syntax.parser import Ref

Index = int | Value


def constant_int(value: Index) -> int | None:
    """The integer that `value` is known to be."""
    if isinstance(value, int):
        return value
    op = value.defined_by("arith.constant")
    return op.props["value"].value if op and isinstance(op.props["value"], IntegerAttr) else None


def dim_query(size: Index) -> tuple[Value, int] | None:
    """The shaped value and the constant axis whose size a `dim` op asks for."""
    op = size.defined_by("tensor.dim", "memref.dim") if isinstance(size, Value) else None
    axis = constant_int(op.operands[1]) if op else None
    return (op.operands[0], axis) if op and axis is not None else None


def folded(value: Index) -> Index:
    constant = constant_int(value)
    return value if constant is None else constant


def index_value(builder: Builder, index: Index, type: Type = INDEX) -> Value:
    if isinstance(index, Value):
        return index
    return builder.value("arith.constant", (), type, value=IntegerAttr(index, type))


def merge(static: Iterable[int | None], dynamic: Iterable[Value]) -> tuple[Index, ...]:
    values = iter(dynamic)
    return tuple(next(values) if entry is None else entry for entry in static)


def split(mixed: Iterable[Index]) -> tuple[Shape, list[Value]]:
    """The static list, with None for each value, and the values."""
    entries = list(mixed)
    static = tuple([None if isinstance(entry, Value) else entry for entry in entries])
    return static, [entry for entry in entries if isinstance(entry, Value)]


def mixed_list(operands: str, static: str, opener: str = "[") -> Directive:
    """`[%a, 4]`, held as an operand group and a property."""
    closer = {"[": "]", "(": ")"}[opener]

    def parse(parser: Parser, state: OpState) -> None:
        def entry() -> Ref | int:
            if parser.at_operand():
                return parser.operand()
            start, value = parser.start, parser.integer()
            if abs(value) >= 2**63:
                raise parser.error("integer value too large", start)
            return value

        entries = parser.delimited(opener, entry)
        state.operands[operands] = [item for item in entries if not isinstance(item, int)]
        state.props[static] = tuple(item if isinstance(item, int) else None for item in entries)

    def show(printer: Printer, op: Operation) -> str:
        entries = merge(op.props[static], op.group(operands))
        texts = (printer.name(item) if isinstance(item, Value) else str(item) for item in entries)
        return f"{opener}{', '.join(texts)}{closer}"

    return Directive(parse, show, (static,), lambda parser: parser.token == opener)


class Slice(NamedTuple):
    """The box of an op that has `offsets`, `sizes` and `strides`, and their `static_` lists."""

    offsets: Sequence[Index]
    sizes: Sequence[Index]
    strides: Sequence[Index]

    @classmethod
    def of(cls, op: Operation) -> Slice:
        return cls(*[_entries(op, op.props[f"static_{name}"], name) for name in cls._fields])

    def operands(self) -> list[list[Value]]:
        return [[entry for entry in entries if isinstance(entry, Value)] for entries in self]

    def props(self) -> dict[str, Any]:
        return {f"static_{name}": split(entries)[0] for name, entries in zip(self._fields, self)}

    @property
    def shape(self) -> Shape:
        return split(self.sizes)[0]


def _entries(op: Operation, static: Shape, group: str) -> tuple[Any, ...]:
    return merge(static, op.group(group)) if None in static else tuple(static)


def kept_dimensions(full: Shape, reduced: Shape) -> list[int] | None:
    """Which dimensions of `full` remain when dropping unit ones gives `reduced`, if it can."""
    kept: list[int] = []
    for position, size in enumerate(full):
        if len(kept) < len(reduced) and size == reduced[len(kept)]:
            kept.append(position)
        elif size != 1:
            return None
    return kept if len(kept) == len(reduced) else None
