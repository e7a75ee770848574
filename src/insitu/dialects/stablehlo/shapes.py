"""Ops that move elements without computing on them."""

from __future__ import annotations

from collections.abc import Sequence

from ... import ir
from ...ir import Operation, Value
from ...syntax import Directive, OpState, Parser, Printer
from ..common import props
from ..common.constraints import of_rank, variadic
from . import check
from .attributes import AXES
from .check import agree, listed, without
from .declaring import (
    INTEGERS,
    ONE_TYPE,
    SCALAR,
    SIGNATURE,
    SIZES,
    TENSOR,
    TENSORS,
    declare,
    usual_form,
)
from .elementwise import tensor_of

_ONE = {"operand": TENSOR}
_STARTS = variadic(of_rank(INTEGERS, 0))
_SLICE_PROPS = ("start_indices", "limit_indices", "strides")
PAD_PROPS = ("edge_padding_low", "edge_padding_high", "interior_padding")


def _check_lists(op: Operation, lists: Sequence[Value], rank: int) -> None:
    """Operands that hold one number for each axis. Without any, the result has to be static."""
    check.has_entries(op, lists, rank)
    op.require(lists or op.result.type.is_static, "needs a result of static shape")


def _verify_iota(op: Operation) -> None:
    rank = op.result.type.rank
    check.distinct_axes(op, "'iota_dimension'", [op.props["iota_dimension"]], rank)
    _check_lists(op, op.operands, rank)


_IOTA = {
    "results": {"output": tensor_of("sufc")},
    "props": {"iota_dimension": props.I64},
    "verify": _verify_iota,
}
declare("iota", format="dim = $iota_dimension attrs : type($output)", **_IOTA)
declare(
    "dynamic_iota",
    operands={"output_shape": SIZES},
    format=usual_form(dim="iota_dimension"),
    **_IOTA,
)


def _verify_broadcast_in_dim(op: Operation) -> None:
    source, result = op.operands[0].type, op.result.type
    axes = listed(op, "broadcast_dimensions", source.rank)
    check.distinct_axes(op, "'broadcast_dimensions'", axes, result.rank)
    check.same_element(op, [op.operands[0], op.result])
    _check_lists(op, op.operands[1:], result.rank)
    for size, axis in zip(source.shape, axes):
        if size != 1 and not agree([size], [result.shape[axis]]):
            raise op.error(f"cannot broadcast size {size} to size {result.shape[axis]}")


for _name, _shape in (
    ("broadcast_in_dim", {}),
    ("dynamic_broadcast_in_dim", {"output_dimensions": SIZES}),
):
    declare(
        _name,
        operands=_ONE | _shape,
        props={"broadcast_dimensions": AXES},
        format=usual_form(dims="broadcast_dimensions"),
        verify=_verify_broadcast_in_dim,
    )

declare(
    "broadcast",
    operands=_ONE,
    props={"broadcast_sizes": AXES},
    format=usual_form(sizes="broadcast_sizes"),
    verify=lambda op: check.result(op, op.props["broadcast_sizes"] + op.operands[0].type.shape),
)


def _verify_reshape(op: Operation) -> None:
    source, result = op.operands[0].type, op.result.type
    check.same_element(op, [op.operands[0], op.result])
    _check_lists(op, op.operands[1:], result.rank)
    if source.is_static and result.is_static and source.element_count != result.element_count:
        raise op.error(f"cannot reshape {source.element_count} elements to '{result}'")


for _name, _shape in (("reshape", {}), ("dynamic_reshape", {"output_shape": SIZES})):
    declare(_name, operands=_ONE | _shape, format=usual_form(), verify=_verify_reshape)


@declare(
    "transpose", operands=_ONE, props={"permutation": AXES}, format=usual_form(dims="permutation")
)
def _verify_transpose(op: Operation) -> None:
    shape = op.operands[0].type.shape
    permutation = listed(op, "permutation", len(shape))
    check.distinct_axes(op, "'permutation'", permutation, len(shape))
    check.same_element(op, [op.operands[0], op.result])
    check.result(op, [shape[axis] for axis in permutation], op.result.type.element)


@declare(
    "reverse",
    operands=_ONE,
    props={"dimensions": AXES},
    format=usual_form(ONE_TYPE, dims="dimensions"),
)
def _verify_reverse(op: Operation) -> None:
    check.distinct_axes(op, "'dimensions'", op.props["dimensions"], op.result.type.rank)
    check.result(op, op.operands[0].type.shape)


@declare(
    "get_dimension_size",
    operands=_ONE,
    props={"dimension": props.I64},
    format=usual_form(dim="dimension"),
)
def _verify_dimension_size(op: Operation) -> None:
    check.distinct_axes(op, "'dimension'", [op.props["dimension"]], op.operands[0].type.rank)
    check.result(op, (), ir.I32)


@declare(
    "concatenate",
    operands={"inputs": TENSORS},
    props={"dimension": props.I64},
    format=usual_form(dim="dimension"),
)
def _verify_concatenate(op: Operation) -> None:
    op.require(op.operands, "needs at least one operand")
    axis, shape = op.props["dimension"], list(op.operands[0].type.shape)
    check.distinct_axes(op, "'dimension'", [axis], len(shape))
    check.same_element(op, op.operands)
    for value in op.operands:
        others = without(value.type.shape, [axis])
        if value.type.rank != len(shape) or not agree(others, without(shape, [axis])):
            raise op.error(f"cannot join '{op.operands[0].type}' and '{value.type}' along {axis}")
        shape = [b if a is None else a for a, b in zip(shape, value.type.shape)]
    sizes = [value.type.shape[axis] for value in op.operands]
    shape[axis] = None if None in sizes else sum(filter(None, sizes))
    check.result(op, shape)


def _parse_ranges(parser: Parser, state: OpState) -> None:
    def one() -> tuple[int, int, int]:
        start = parser.integer(64)
        parser.expect(":")
        return start, parser.integer(64), parser.integer(64) if parser.accept(":") else 1

    ranges = parser.delimited("[", one)
    for position, name in enumerate(_SLICE_PROPS):
        state.props[name] = tuple(entry[position] for entry in ranges)


def _show_ranges(printer: Printer, op: Operation) -> str:
    ranges = zip(*(op.props[name] for name in _SLICE_PROPS))
    texts = (f"{start}:{limit}" + f":{step}" * (step != 1) for start, limit, step in ranges)
    return f"[{', '.join(texts)}]"


def _check_box(op: Operation, sizes: Sequence[int | None]) -> None:
    """A box of `sizes` fits in the operand, and has a start for each axis."""
    source, starts = op.operands[0].type, op.group("start_indices")
    op.require(len(starts) == source.rank, f"needs {source.rank} start indices")
    check.same_element(op, starts)
    if len(sizes) != source.rank or not all(
        size is None or (size >= 0 and (whole is None or size <= whole))
        for size, whole in zip(sizes, source.shape)
    ):
        raise op.error(f"has a slice of sizes {list(sizes)}, which does not fit in '{source}'")


@declare(
    "slice",
    operands=_ONE,
    props=dict.fromkeys(_SLICE_PROPS, AXES),
    format=["$operand", Directive(_parse_ranges, _show_ranges, _SLICE_PROPS), "attrs :", SIGNATURE],
)
def _verify_slice(op: Operation) -> None:
    source, shape = op.operands[0].type, []
    lists = (listed(op, name, source.rank) for name in _SLICE_PROPS)
    for size, start, limit, step in zip(source.shape, *lists):
        if not 0 <= start <= limit or (size is not None and limit > size) or step < 1:
            raise op.error(f"cannot take {start}:{limit}:{step} from an axis of '{source}'")
        shape.append(len(range(start, limit, step)))
    check.result(op, shape)


@declare(
    "dynamic_slice",
    operands=_ONE | {"start_indices": _STARTS},
    props={"slice_sizes": AXES},
    format=usual_form(sizes="slice_sizes"),
)
def _verify_dynamic_slice(op: Operation) -> None:
    _check_box(op, op.props["slice_sizes"])
    check.result(op, op.props["slice_sizes"])


@declare(
    "dynamic_update_slice",
    operands=_ONE | {"update": TENSOR, "start_indices": _STARTS},
    format=usual_form(),
)
def _verify_update(op: Operation) -> None:
    _check_box(op, op.operands[1].type.shape)
    check.same_element(op, op.operands[:2])
    check.result(op, op.operands[0].type.shape)


@declare(
    "real_dynamic_slice", operands=_ONE | dict.fromkeys(_SLICE_PROPS, SIZES), format=usual_form()
)
def _verify_real_dynamic_slice(op: Operation) -> None:
    rank = op.operands[0].type.rank
    _check_lists(op, op.operands[1:], rank)
    check.result(op, [None] * rank)


def padded_size(size: int | None, low: int, high: int, interior: int) -> int | None:
    return None if size is None else low + size + max(size - 1, 0) * interior + high


@declare(
    "pad",
    operands=_ONE | {"padding_value": SCALAR},
    props=dict.fromkeys(PAD_PROPS, AXES),
    format=usual_form(**dict(zip(("low", "high", "interior"), PAD_PROPS))),
)
def _verify_pad(op: Operation) -> None:
    source = op.operands[0].type
    lows, highs, interiors = (listed(op, name, source.rank) for name in PAD_PROPS)
    op.require(min(interiors, default=0) >= 0, "cannot have negative interior padding")
    check.same_element(op, op.operands)
    shape = list(map(padded_size, source.shape, lows, highs, interiors))
    op.require(min(filter(None, shape), default=0) >= 0, "removes more than there is")
    check.result(op, shape)


@declare(
    "dynamic_pad",
    operands=_ONE | {"padding_value": SCALAR} | dict.fromkeys(PAD_PROPS, SIZES),
    format=usual_form(),
)
def _verify_dynamic_pad(op: Operation) -> None:
    rank = op.operands[0].type.rank
    check.same_element(op, op.operands[:2])
    check.has_entries(op, op.operands[2:], rank)
    check.result(op, [None] * rank)
