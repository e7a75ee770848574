"""Ops whose regions work on single elements: reductions, poolings, `map` and `sort`."""

from __future__ import annotations

from ... import ir
from ...ir import Block, Operation, Region, create
from ...ir.definition import find_definition
from ...syntax import Directive, OpState, Parser, Printer
from ...syntax.parser import Ref
from ..common import props
from ..common.constraints import of_rank
from . import check
from .attributes import AXES, OPTIONAL_AXES, PADDING
from .check import agree, common_shape, listed, scalar_types, without
from .declaring import (
    BODY,
    INTEGERS,
    PREDICATE,
    SCALAR,
    SCALARS,
    SIZES,
    TENSOR,
    TENSORS,
    declare,
    parse_signature,
    show_signature,
)
from .elementwise import tensor_of
from .windows import Window, windows

_REDUCTION = {
    "operands": {"inputs": TENSORS, "init_values": SCALARS},
    "results": {"results": TENSORS},
    "regions": {"body": BODY},
}
_POOLING_PROPS = {"window_dimensions": AXES, "window_strides": OPTIONAL_AXES, "padding": PADDING}


def sole_op(block: Block) -> Operation | None:
    """The op, if all that the block does is to apply one to its two arguments."""
    op, end = block.first, block.terminator
    if op is None or op.next is not end or len(block.args) != 2:
        return None
    return op if op.operands == block.args and op.results == end.operands else None


def _is_plain_binary(name: str) -> bool:
    definition = find_definition(name)
    return bool(definition and list(definition.operands) == ["lhs", "rhs"] and not definition.props)


def _applying(name: str, type: ir.Type, state: OpState) -> Region:
    block = Block([type, type])
    block.insert(op := create(name, block.args, [type], loc=state.loc))
    dialect = state.definition.name.partition(".")[0]
    block.insert(create(f"{dialect}.return", op.results, loc=state.loc))
    return Region([block])


def _parse_reduce(parser: Parser, state: OpState) -> None:
    def pair() -> tuple[Ref, Ref]:
        parser.expect("(")
        source = parser.operand()
        parser.expect("init")
        parser.expect(":")
        init = parser.operand()
        parser.expect(")")
        return source, init

    inputs, inits = zip(*parser.separated(pair))
    state.operands.update(inputs=inputs, init_values=inits)
    applied = None
    if parser.accept("applies"):
        if not _is_plain_binary(parser.token):
            raise parser.expected("an elementwise op of two operands")
        applied = parser.advance()
    for token in ("across", "dimensions", "="):
        parser.expect(token)
    parser.prop(state, "dimensions")
    parser.attr_dict(state)
    parser.expect(":")
    parse_signature(parser, state)
    if applied:
        type = ir.TensorType((), state.types["inputs"][0].element)
        state.regions["body"] = [_applying(applied, type, state)]
        return
    parser.expect("reducer")
    pairs = [parser.delimited("(", parser.argument) for _ in inputs]
    if any(len(arguments) != 2 for arguments in pairs):
        raise state.error("needs two reducer arguments for each input")
    state.regions["body"] = [parser.region(state, [p[side] for side in (0, 1) for p in pairs])]


def _show_reduce(printer: Printer, op: Operation) -> str:
    count, inner, arguments = len(op.results), sole_op(op.body), op.body.args
    pairs = zip(op.operands, op.operands[count:])
    text = ", ".join(f"({printer.name(a)} init: {printer.name(b)})" for a, b in pairs)
    is_short = inner and _is_plain_binary(inner.name) and not inner.attrs
    if inner and (is_short := is_short and arguments[0].type is op.operands[1].type):
        text += f" applies {inner.name}"
    text += f" across dimensions = {printer.prop(op, 'dimensions')}"
    text += f"{printer.attr_dict(op, ['dimensions'])} : {show_signature(printer, op)}"
    if is_short:
        return text
    declared = " ".join(
        f"({printer.argument(a)}, {printer.argument(b)})"
        for a, b in zip(arguments, arguments[count:])
    )
    body = printer.region(op.regions[0], arguments=False)
    return f"{text}\n{printer.indent} reducer{declared} {body}"


def _check_reduction(op: Operation) -> tuple[ir.Shape, list[ir.Type]]:
    """Returns the shape of the inputs, and the element types of the results."""
    inputs = op.group("inputs")
    op.require(inputs, "needs at least one input")
    check.has_types(op, "the initial values", op.group("init_values"), scalar_types(inputs))
    return common_shape(op, inputs), check.combiner(op, op.body, inputs)


def pooling_windows(op: Operation) -> list[Window]:
    """Of `reduce_window` or `select_and_scatter`."""
    sizes = listed(op, "window_dimensions", op.operands[0].type.rank)
    op.require(min(sizes, default=1) > 0, "needs positive window dimensions")
    return windows(op, sizes, *(n for n in ("base_dilations", "window_dilations") if n in op.props))


@declare(
    "reduce",
    props={"dimensions": AXES},
    format=[Directive(_parse_reduce, _show_reduce, spaced=False)],
    **_REDUCTION,
)
def _verify_reduce(op: Operation) -> None:
    shape, elements = _check_reduction(op)
    check.distinct_axes(op, "'dimensions'", op.props["dimensions"], len(shape))
    kept = without(shape, op.props["dimensions"])
    check.has_types(op, "the results", op.results, [ir.TensorType(kept, e) for e in elements])


@declare(
    "reduce_window",
    props=_POOLING_PROPS | dict.fromkeys(("base_dilations", "window_dilations"), OPTIONAL_AXES),
    **_REDUCTION,
)
def _verify_reduce_window(op: Operation) -> None:
    shape, elements = _check_reduction(op)
    sizes = list(map(Window.positions, pooling_windows(op), shape))
    check.has_types(op, "the results", op.results, [ir.TensorType(sizes, e) for e in elements])


_WINDOW_LISTS = ("window_dimensions", "window_strides", "base_dilations", "window_dilations")


@declare(
    "dynamic_reduce_window",
    operands={
        "inputs": TENSORS,
        "init_values": SCALARS,
        **dict.fromkeys(_WINDOW_LISTS, SIZES),
        "padding": INTEGERS,
    },
    results={"results": TENSORS},
    regions={"body": BODY},
)
def _verify_dynamic_reduce_window(op: Operation) -> None:
    shape, elements = _check_reduction(op)
    check.has_entries(op, op.operands[-5:-1], len(shape))
    check.has_entries(op, op.operands[-1:], len(shape), 2)
    types = [ir.TensorType([None] * len(shape), element) for element in elements]
    check.has_types(op, "the results", op.results, types)


@declare(
    "dynamic_top_k",
    operands={"operand": TENSOR, "k": of_rank(INTEGERS, 0)},
    results={"values": TENSOR, "indices": TENSOR},
)
def _verify_dynamic_top_k(op: Operation) -> None:
    type = op.operands[0].type
    op.require(type.rank, "needs an operand with at least one axis")
    kept = type.with_shape([*type.shape[:-1], None])
    check.has_types(op, "the results", op.results, [kept, kept.with_element(ir.I32)])


@declare(
    "select_and_scatter",
    operands={"operand": TENSOR, "source": TENSOR, "init_value": SCALAR},
    props=_POOLING_PROPS,
    regions={"select": BODY, "scatter": BODY},
)
def _verify_select_and_scatter(op: Operation) -> None:
    operand, source, _ = op.operands
    check.same_element(op, op.operands)
    sizes = list(map(Window.positions, pooling_windows(op), operand.type.shape))
    op.require(agree(sizes, source.type.shape), f"needs a source of shape {sizes}")
    check.region(op, op.body, scalar_types([operand] * 2), [PREDICATE])
    (element,) = check.combiner(op, op.regions[1].blocks[0], [operand])
    check.result(op, operand.type.shape, element)


@declare(
    "map", operands={"inputs": TENSORS}, props={"dimensions": AXES}, regions={"computation": BODY}
)
def _verify_map(op: Operation) -> None:
    op.require(op.operands, "needs at least one input")
    axes = tuple(range(len(common_shape(op, [*op.operands, op.result]))))
    op.require(op.props["dimensions"] == axes, f"needs the dimensions {list(axes)}")
    check.region(op, op.body, scalar_types(op.operands), scalar_types(op.results))


@declare(
    "sort",
    operands={"inputs": TENSORS},
    results={"results": TENSORS},
    props={"dimension": props.I64.defaulting_to(-1), "is_stable": props.BOOL.optional()},
    regions={"comparator": BODY},
)
def _verify_sort(op: Operation) -> None:
    op.require(op.operands, "needs at least one input")
    axis, rank = op.props["dimension"], len(common_shape(op, op.operands))
    op.require(-rank <= axis < rank, f"cannot sort along axis {axis} of {rank}")
    check.region(op, op.body, scalar_types(v for v in op.operands for _ in "ab"), [PREDICATE])
    check.has_types(op, "the results", op.results, [value.type for value in op.operands])


def _verify_batch_norm(op: Operation) -> None:
    """Each operand and result is like the first, or has one entry for each feature."""
    type, axis = op.operands[0].type, op.props["feature_index"]
    check.distinct_axes(op, "'feature_index'", [axis], type.rank)
    for name, values in op.groups().items():
        is_whole = name.removeprefix("grad_") in ("operand", "output", "result")
        check.has_types(
            op, f"'{name}'", values, [type if is_whole else type.with_shape([type.shape[axis]])]
        )


for _name, _operands, _results in (
    ("inference", "operand scale offset mean variance", "result"),
    ("training", "operand scale offset", "output batch_mean batch_var"),
    ("grad", "operand scale mean variance grad_output", "grad_operand grad_scale grad_offset"),
):
    declare(
        f"batch_norm_{_name}",
        operands=dict.fromkeys(_operands.split(), tensor_of("f")),
        results=dict.fromkeys(_results.split(), TENSOR),
        props={"epsilon": props.attribute("float", ir.FloatAttr), "feature_index": props.I64},
        verify=_verify_batch_norm,
    )
