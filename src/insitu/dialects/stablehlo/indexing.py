"""Gather and scatter. One reads windows of a tensor at given starts, and the other writes them."""

from __future__ import annotations

from collections.abc import Sequence

from ... import ir
from ...ir import Operation, Type
from ..common import props
from . import attributes, check
from .attributes import AXES, GatherDimensions
from .check import agree, common_shape, listed, without
from .declaring import BODY, INTEGERS, SIZES, TENSOR, TENSORS, declare


def dimension_numbers(op: Operation) -> GatherDimensions:
    """Of a gather, or those of a scatter under the names that a gather gives them."""
    numbers = op.props.get("dimension_numbers") or op.props["scatter_dimension_numbers"]
    return GatherDimensions(*numbers)


def _check_numbers(op: Operation, whole: Type, indices: Type) -> None:
    numbers = dimension_numbers(op)
    windows, dropped, batching, index_batching, indexed, vector_axis = numbers
    op.require(0 <= vector_axis <= indices.rank, "has 'index_vector_dim' out of range")
    length = (*indices.shape, 1)[vector_axis]
    op.require(length == len(indexed), f"needs index vectors of length {len(indexed)}")
    check.distinct_axes(op, "the dropped and batching dimensions", dropped + batching, whole.rank)
    check.distinct_axes(op, "the indexed and batching dimensions", indexed + batching, whole.rank)
    check.distinct_axes(op, "the batching dimensions of the indices", index_batching, indices.rank)
    op.require(vector_axis not in index_batching, "cannot batch along 'index_vector_dim'")
    sizes = [whole.shape[axis] for axis in batching]
    if not agree(sizes, [indices.shape[axis] for axis in index_batching]):
        raise op.error(f"has batching dimensions of different sizes in '{whole}' and '{indices}'")
    kept = whole.rank - len(dropped) - len(batching)
    op.require(len(windows) == kept, f"needs {kept} window dimensions, but has {len(windows)}")
    rank = kept + len(without(indices.shape, [vector_axis]))
    check.distinct_axes(op, "the window dimensions", windows, rank)
    op.require(list(windows) == sorted(windows), "needs its window dimensions in order")


def _windows_shape(op: Operation, indices: Type, window: Sequence[int | None]) -> list[int | None]:
    """The shape of the tensor that holds one window for each start."""
    numbers = dimension_numbers(op)
    shape = without(indices.shape, [numbers.index_vector_dim])
    for axis, size in zip(numbers.offset_dims, window):
        shape.insert(axis, size)
    return shape


def _check_fits(op: Operation, window: Sequence[int | None], whole: Sequence[int | None]) -> None:
    for size, limit in zip(window, whole):
        if size is not None and (size < 0 or (limit is not None and size > limit)):
            raise op.error(f"has a window of size {size} in an axis of size {limit}")


def _verify_gather(op: Operation) -> None:
    (whole, indices, *given), numbers = (v.type for v in op.operands), dimension_numbers(op)
    _check_numbers(op, whole, indices)
    op.require(not given or given[0].shape == (whole.rank,), f"needs {whole.rank} slice sizes")
    sizes = (None,) * whole.rank if given else listed(op, "slice_sizes", whole.rank)
    _check_fits(op, sizes, whole.shape)
    dropped = numbers.collapsed_slice_dims + numbers.operand_batching_dims
    op.require(
        all(sizes[axis] in (0, 1, None) for axis in dropped), "drops an axis of a size above 1"
    )
    check.result(op, _windows_shape(op, indices, without(sizes, dropped)))


_GATHERED = {"operand": TENSOR, "start_indices": INTEGERS}
_GATHER_PROPS = {
    "dimension_numbers": attributes.GATHER,
    "indices_are_sorted": props.BOOL.optional(),
}
declare(
    "gather", operands=_GATHERED, props=_GATHER_PROPS | {"slice_sizes": AXES}, verify=_verify_gather
)
declare(
    "dynamic_gather",
    operands=_GATHERED | {"slice_sizes": SIZES},
    props=_GATHER_PROPS,
    verify=_verify_gather,
)


@declare(
    "scatter",
    operands={"inputs": TENSORS, "scatter_indices": INTEGERS, "updates": TENSORS},
    results={"results": TENSORS},
    props={
        "scatter_dimension_numbers": attributes.SCATTER,
        **dict.fromkeys(("indices_are_sorted", "unique_indices"), props.BOOL.optional()),
    },
    regions={"update_computation": BODY},
)
def _verify_scatter(op: Operation) -> None:
    inputs, updates, numbers = op.group("inputs"), op.group("updates"), dimension_numbers(op)
    op.require(inputs, "needs at least one input")
    indices, shape = op.operand("scatter_indices").type, common_shape(op, inputs)
    _check_numbers(op, inputs[0].type, indices)
    given = common_shape(op, updates)
    if not agree(given, _windows_shape(op, indices, [None] * len(numbers.offset_dims))):
        raise op.error(f"has updates '{updates[0].type}' that do not match indices '{indices}'")
    dropped = numbers.collapsed_slice_dims + numbers.operand_batching_dims
    _check_fits(op, [given[axis] for axis in numbers.offset_dims], without(shape, dropped))
    check.has_types(
        op, "the updates", updates, [ir.TensorType(given, v.type.element) for v in inputs]
    )
    elements = check.combiner(op, op.body, inputs)
    check.has_types(op, "the results", op.results, [ir.TensorType(shape, e) for e in elements])


@declare(
    "torch_index_select",
    operands={"operand": TENSOR, "index": INTEGERS},
    props={"dim": props.I64, "batch_dims": props.I64},
)
def _verify_index_select(op: Operation) -> None:
    operand, index = (value.type for value in op.operands)
    axis, batch_rank = selected_axes(op)
    fits = 0 <= batch_rank <= min(axis, index.rank) and axis < operand.rank
    op.require(fits, "needs an axis of its operand, which comes after the batch")
    shape = [*operand.shape[:axis], *index.shape[batch_rank:], *operand.shape[axis + 1 :]]
    fits = check.agree(shape, op.result.type.shape) and operand.element is op.result.type.element
    op.require(fits, f"gives '{operand.with_shape(shape)}', not '{op.result.type}'")


def selected_axes(op: Operation) -> tuple[int, int]:
    """The axis of a `torch_index_select`, and the rank of its batch."""
    axis, batch_rank = op.props["dim"], op.props["batch_dims"]
    operand, index = (value.type.rank for value in op.operands)
    return axis + operand * (axis < 0), batch_rank + index * (batch_rank < 0)
