"""What StableHLO's declarations share: constraints, pieces of syntax, and checks.

A verifier here admits only what the lowering can rely on: every axis is in range, and every result
has the shape that the specification gives it. A dynamic size (None) agrees with any other.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ... import ir
from ...ir import PURE, Block, Constraint, Operation, RegionSpec, Shape, Type, Value, define
from ...ir.definition import group_sizes, split_groups
from ...syntax import Directive, OpState, Parser, Printer
from ...syntax.format import distribute_types
from ..common.constraints import BOOL, RANKED_TENSOR, VALUES, containing, of_rank, variadic

TENSOR = RANKED_TENSOR
TENSORS = variadic(TENSOR)
SCALAR = of_rank(TENSOR, 0)
SCALARS = variadic(SCALAR)
INTEGERS = Constraint(
    "ranked tensor of integers",
    lambda type: (
        TENSOR.accepts(type)
        and isinstance(type.element, ir.IntegerType | ir.IndexType)
        and type.element is not ir.I1
    ),
)
SIZES = of_rank(INTEGERS, 1)
BOOLS = containing(TENSOR, BOOL)
PREDICATE = ir.TensorType((), ir.I1)
BODY = RegionSpec(terminator="stablehlo.return")

DECLARATIONS: dict[str, dict[str, Any]] = {}


def declare(name: str, **fields: Any) -> None:
    """Unless `fields` say otherwise, the op is pure and has one tensor as its result."""
    defaults = {"results": {"result": TENSOR}, "traits": [PURE], "segment_attribute": False}
    DECLARATIONS[name] = defaults | fields
    define(f"stablehlo.{name}", **DECLARATIONS[name])


def short_name(op: Operation) -> str:
    return op.name.partition(".")[2]


# Syntax.


def _parse_operands(parser: Parser, state: OpState) -> None:
    refs, groups = parser.operands(), state.definition.operands
    sizes = group_sizes(len(refs), len(groups), state.definition.flexible_operands)
    if sum(sizes) != len(refs) or min(sizes, default=0) < 0:
        raise state.error(f"has {len(refs)} operands, but expects these: {', '.join(groups)}")
    state.operands.update(zip(groups, split_groups(refs, sizes)))


def set_types(state: OpState, operands: Sequence[Type], results: Sequence[Type]) -> None:
    distribute_types(state, list(state.definition.operands), operands)
    distribute_types(state, list(state.definition.results), results)


def operand_count(state: OpState) -> int:
    return sum(map(len, state.operands.values()))


def parse_signature(parser: Parser, state: OpState) -> None:
    type = parser.function_type()
    set_types(state, type.inputs, type.results)


def show_signature(printer: Printer, op: Operation) -> str:
    results = printer.result_types([result.type for result in op.results])
    return f"({printer.types_of(op.operands)}) -> {results}"


def _parse_one_type(parser: Parser, state: OpState) -> None:
    if parser.token == "(":
        parse_signature(parser, state)
    else:
        type = parser.type()
        set_types(state, [type] * operand_count(state), [type])


def _show_one_type(printer: Printer, op: Operation) -> str:
    if all(operand.type is op.result.type for operand in op.operands):
        return printer.show(op.result.type)
    return show_signature(printer, op)


OPERANDS = Directive(_parse_operands, lambda printer, op: printer.names(op.operands))
SIGNATURE = Directive(parse_signature, show_signature)
ONE_TYPE = Directive(_parse_one_type, _show_one_type)  # Or a signature, if the types differ.


def clause(keyword: str, name: str) -> Directive:
    """`, keyword = value`, for the property `name`. Left out if that is optional and unset."""

    def parse(parser: Parser, state: OpState) -> None:
        if state.definition.props[name].required or (parser.token, parser.peek()) == (",", keyword):
            for token in (",", keyword, "="):
                parser.expect(token)
            parser.prop(state, name)

    def show(printer: Printer, op: Operation) -> str:
        is_unset = op.props[name] == op.definition.defaults[name]
        return "" if is_unset else f", {keyword} = {printer.prop(op, name)}"

    return Directive(parse, show, (name,), spaced=False)


def usual_form(types: Directive = SIGNATURE, /, **clauses: str) -> list[str | Directive]:
    """`%a, %b, keyword = value {attributes} : types`"""
    return [OPERANDS, *(clause(*pair) for pair in clauses.items()), "attrs :", types]


# Checks.


def require(op: Operation, condition: object, message: str) -> None:
    if not condition:
        raise op.error(message)


def agree(left: Sequence[int | None], right: Sequence[int | None]) -> bool:
    return len(left) == len(right) and all(a == b or None in (a, b) for a, b in zip(left, right))


def compatible(left: Type, right: Type) -> bool:
    if isinstance(left, ir.TensorType) and isinstance(right, ir.TensorType):
        return left.element is right.element and agree(left.shape, right.shape)
    if isinstance(left, ir.TupleType) and isinstance(right, ir.TupleType):
        return len(left.types) == len(right.types) and all(map(compatible, left.types, right.types))
    return left is right


def check_types(op: Operation, noun: str, values: Sequence[Value], types: Sequence[Type]) -> None:
    if len(values) != len(types) or not all(compatible(v.type, t) for v, t in zip(values, types)):
        wanted, got = ", ".join(map(str, types)), ", ".join(str(value.type) for value in values)
        raise op.error(f"{noun} must have type ({wanted}), but got ({got})")


def check_result(op: Operation, shape: Iterable[int | None], element: Type | None = None) -> None:
    """By default, the result has the element type of the first operand."""
    type = ir.TensorType(shape, element or op.operands[0].type.element)
    check_types(op, "the result", op.results, [type])


def common_shape(op: Operation, values: Sequence[Value]) -> Shape:
    """The shape of all the values, with every size that one of them knows."""
    shape = values[0].type.shape
    for value in values:
        if value.type.shape != shape:
            if not agree(shape, value.type.shape):
                raise op.error(f"requires the same shape in '{values[0].type}' and '{value.type}'")
            shape = tuple(b if a is None else a for a, b in zip(shape, value.type.shape))
    return shape


def check_same_element(op: Operation, values: Sequence[Value]) -> None:
    for value in values:
        if value.type.element is not values[0].type.element:
            raise op.error(
                f"requires the same element type in '{values[0].type}' and '{value.type}'"
            )


def check_axes(op: Operation, noun: str, axes: Sequence[int], rank: int) -> None:
    if len(set(axes)) != len(axes) or not all(0 <= axis < rank for axis in axes):
        raise op.error(f"{noun} must be distinct axes below rank {rank}, but got {list(axes)}")


def listed(op: Operation, name: str, length: int, default: Any = None) -> tuple[Any, ...]:
    """A property with an entry for each of `length` axes. An absent one is all `default`."""
    entries: tuple[Any, ...] = op.props[name] or (() if default is None else (default,) * length)
    if len(entries) != length:
        raise op.error(f"needs {length} entries in '{name}', but has {len(entries)}")
    return entries


def without(entries: Iterable[Any], positions: Sequence[int]) -> list[Any]:
    return [entry for position, entry in enumerate(entries) if position not in positions]


def check_block(
    op: Operation, block: Block, arguments: Sequence[Type], results: Sequence[Type]
) -> None:
    check_types(op, "the arguments of its region", block.args, arguments)
    check_types(op, "what its region returns", block.terminator.operands, results)


def scalar_types(values: Iterable[Value]) -> list[Type]:
    return [ir.TensorType((), value.type.element) for value in values]


def check_combiner(op: Operation, block: Block, inputs: Sequence[Value]) -> list[Type]:
    """A region that merges two elements of each input, perhaps in wider types. Returns those."""
    require(op, len(block.args) == 2 * len(inputs), f"needs {2 * len(inputs)} region arguments")
    types = scalar_types(block.args[: len(inputs)])
    check_block(op, block, types * 2, types)
    elements = [type.element for type in types]
    for value, wide in zip(inputs, elements):
        narrow = value.type.element
        widens = (
            isinstance(narrow, ir.IntegerType | ir.FloatType)
            and isinstance(wide, type(narrow))
            and ir.bit_width(wide) >= narrow.width
            and narrow is not ir.I1
        )
        require(op, narrow is wide or widens, f"cannot combine '{narrow}' elements as '{wide}'")
    return elements


def refuse(reason: str) -> dict[str, Any]:
    """The fields of an op that is known only so that its error can say why it is refused."""

    def parse(parser: Parser, state: OpState) -> None:
        raise state.error(f"is not supported: {reason}")

    def verify(op: Operation) -> None:
        raise op.error(f"is not supported: {reason}")

    return {
        "operands": {"operands": VALUES},
        "results": {"results": VALUES},
        "regions": {"regions": RegionSpec("any", variadic=True)},
        "format": [Directive(parse, show_signature)],
        "verify": verify,
    }
