"""The ops that torch-mlir leaves beside linalg: running totals, sorting and scatters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import ir
from ..ir import PURE, Operation, RegionSpec, Type, define
from .common import props
from .common.constraints import INTEGER, RANKED_TENSOR, containing, of_rank, variadic
from .common.control import define_yield

_TENSORS = variadic(RANKED_TENSOR)
_OUTS = "outs ( $outputs : type($outputs) ) $region -> type($results)"


def _verify_common(op: Operation, arguments: Sequence[Type], yielded: Sequence[Type]) -> None:
    for noun, values, types in (
        ("results", op.results, [value.type for value in op.group("outputs")]),
        ("region arguments", op.body.args, arguments),
        ("yielded values", op.body.terminator.operands, yielded),
    ):
        if [value.type for value in values] != list(types):
            raise op.error(f"needs {noun} of the types ({', '.join(map(str, types))})")
    if "dimension" in op.props and op.props["dimension"] not in range(op.operands[0].type.rank):
        raise op.error("has a dimension that its operands lack")


def _declare(name: str, inputs: dict[str, ir.Constraint], head: str, **fields: Any) -> ir.OpDef:
    return define(
        f"tm_tensor.{name}",
        operands=inputs | {"outputs": _TENSORS},
        results={"results": _TENSORS},
        regions={"region": RegionSpec(terminator="tm_tensor.yield")},
        traits=[PURE],
        format=f"attrs {head} {_OUTS}",
        **fields,
    )


@_declare(
    "scan",
    {"input": RANKED_TENSOR},
    "dimension ( $dimension ) inclusive ( $inclusive ) ins ( $input : type($input) )",
    props={"dimension": props.I64, "inclusive": props.BOOL},
)
def _verify_scan(op: Operation) -> None:
    op.require(len(op.operands) == 3, "needs two outputs: the totals, and the last of them")
    source, totals, last = (value.type for value in op.operands)
    _verify_common(op, [source.element] * 2, [source.element])
    shape = [size for axis, size in enumerate(source.shape) if axis != op.props["dimension"]]
    if totals is not source or last is not source.with_shape(shape):
        raise op.error(f"needs outputs of the types '{source}' and '{source.with_shape(shape)}'")


@_declare("sort", {}, "dimension ( $dimension )", props={"dimension": props.I64})
def _verify_sort(op: Operation) -> None:
    op.require(op.operands, "needs something to sort")
    _verify_common(op, [value.type.element for value in op.operands for _ in range(2)], [ir.I1])
    if len({value.type.shape for value in op.operands}) > 1:
        raise op.error("needs operands that all have one shape")


@_declare(
    "scatter",
    {"updates": RANKED_TENSOR, "indices": of_rank(containing(RANKED_TENSOR, INTEGER), 2)},
    "unique_indices ( $unique_indices )"
    " ins ( $updates , $indices : type($updates) , type($indices) )",
    props={"dimension_map": props.I64_ARRAY, "unique_indices": props.BOOL},
)
def _verify_scatter(op: Operation) -> None:
    op.require(len(op.operands) == 3, "needs one output")
    updates, indices, dest = (value.type for value in op.operands)
    _verify_common(op, [updates.element, dest.element], [dest.element])
    axes, rank = op.props["dimension_map"], dest.rank
    if indices.shape[1] != len(axes) or len(set(axes) & set(range(rank))) != len(axes):
        raise op.error("needs a distinct axis in 'dimension_map' for each column of indices")
    if not 1 <= updates.rank <= rank + 1:
        raise op.error(f"needs updates of rank 1 to {rank + 1}")
    op.require(updates.shape[0] == indices.shape[0], "needs one update for each row of indices")


define_yield("tm_tensor.yield")
