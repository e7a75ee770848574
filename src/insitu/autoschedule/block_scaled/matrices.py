"""Follows a weight through its views, to the products and lookups that read it as a matrix."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ... import interpret
from ...dialects import arith, linalg
from ...dialects.common.slices import Index, Slice
from ...interpret.values import Array
from ...ir import BF16, F16, F32, SHAPE_QUERY, VIEW, Operation, Value
from ...schedule.combiners import summed_product
from ...schedule.fuse_elementwise import computes_nothing, is_elementwise
from ...schedule.nest import Nest, axes
from ...schedule.pack import constant_behind
from .codes import Codes

FLOATS = (F32, F16, BF16)
_MOST_FOLLOWED = 16  # Uses, so that the pass stays linear.


class View(NamedTuple):
    """A value and its elements. In a loop over stacked weights, `layer` picks one of `layers`."""

    value: Value
    layers: Sequence[Array | Codes]
    layer: Index | None = None


class Matrix(NamedTuple):
    view: View
    uses: list[tuple[Operation, int]]
    columns: int
    axis: int  # The one to cut into blocks.


def matrices(weight: View) -> Iterator[Matrix | None]:
    """For each view of the weight that is read. None if one cannot be packed."""
    pending = [weight]
    while pending:
        view, uses = pending.pop(), []
        for op, position in view.value.uses:
            if position == 0 and (seen := _through(op, view) or _one_layer(op, view)):
                pending.append(seen)
            elif not op.has(SHAPE_QUERY):
                uses.append((op, position))
        if uses:
            yield _matrix(view, uses)


def _through(op: Operation, view: View) -> View | None:
    layers = [seen for layer in view.layers if (seen := _seen_through(op, layer)) is not None]
    return View(op.result, layers, view.layer) if layers else None


def _one_layer(op: Operation, view: View) -> View | None:
    """If the op takes one entry along the first axis."""
    stacked = view.layers[0]
    if op.name != "tensor.extract_slice" or view.layer is not None or isinstance(stacked, Codes):
        return None
    (first, *offsets), sizes, strides = Slice.of(op)
    if any(offsets) or list(sizes) != [1, *stacked.shape[1:]] or set(strides) != {1}:
        return None
    return View(op.result, [layer.reshape(op.result.type.static_shape) for layer in stacked], first)


def _seen_through(op: Operation, elements: Array | Codes) -> Array | Codes | None:
    """The elements of the op's result, if it is a view, a transpose or a change of float type."""
    if len(op.results) != 1 or op.result.type.element not in FLOATS:
        return None
    if op.has(VIEW) and len(op.operands) == 1 and not isinstance(elements, Codes):
        is_alike = elements.dtype == interpret.dtype_of(op.result.type) and op.result.type.is_static
        return interpret.evaluate(op, [elements])[0] if is_alike else None
    if (order := _axis_order(op)) is None:
        return None
    if isinstance(elements, Codes):
        return elements.transposed(order)
    is_narrowed = op.body.terminator.operands[0].defined_by("arith.truncf")
    with np.errstate(all="ignore"):
        narrow = elements.astype(interpret.dtype_of(op.result.type)) if is_narrowed else elements
    return narrow.transpose(order)


def _axis_order(op: Operation) -> list[int] | None:
    """If it is a transpose or a change of float type, the input's axis for each of the result."""
    if not linalg.is_structured(op) or len(op.operands) != 2 or len(op.results) != 1:
        return None
    nest, value = Nest(op), op.body.terminator.operands[0]
    if cast := value.defined_by(*arith.FLOAT_CASTS):
        value = cast.operands[0]
    if value is not op.body.args[0] or not all(map.is_permutation for map in nest.maps):
        return None
    order = [nest.maps[0].results.index(expr) for expr in nest.maps[1].results]
    return order if is_elementwise(nest) else None


def summed_axis(weight: Value) -> int | None:
    """One that a product sums, which may read the weight through a transpose."""
    for op, position in weight.uses:
        order = _axis_order(op) if position == 0 else None
        for use in op.result.uses if order else [(op, position)]:
            if choice := axes_in(*use):
                return order[choice[1]] if order else choice[1]
    return None


def _matrix(view: View, uses: list[tuple[Operation, int]]) -> Matrix | None:
    type, given = view.value.type, view.layers[0] if isinstance(view.layers[0], Codes) else None
    long = [axis for axis, size in enumerate(type.shape) if size != 1]
    if len(long) < 2 or not type.is_static or 0 in type.shape:
        return None
    blocked = given.axis if given else long[-1]
    choices = {axes_in(*use) for use in uses if use[0].name != "tensor.extract"}
    if not (choices or given) and any(_is_spread(op) for op, _ in uses):
        return None
    choice, *others = choices or [([axis for axis in long if axis != blocked][-1], blocked)]
    if choice is None or others or (given and choice[1] != blocked):
        return None
    return Matrix(view, uses, *choice)


def _is_spread(lookup: Operation) -> bool:
    """Whether what it reads is broadcast, as the sines and cosines of a rotary embedding are over
    the heads. Such a table is no weight of a layer, and its error would be in every head alike."""
    owner = lookup.parent_op
    uses = [use for result in owner.results for use in result.uses] if owner else []
    for op, position in itertools.islice(uses, _MOST_FOLLOWED):
        nest = Nest(op) if linalg.is_structured(op) else None
        if nest and is_elementwise(nest) and not nest.visits_once(nest.maps[position]):
            return True
        if op.has(VIEW) or (nest and computes_nothing(op)):
            uses += [use for result in op.results for use in result.uses]
    return False


def axes_in(op: Operation, position: int) -> tuple[int, int] | None:
    """If the op is a product with this weight: the axis of its columns, and one that is summed."""
    if not linalg.is_structured(op) or len(op.operands) != 3 or position > 1 or not op.results:
        return None
    nest = Nest(op)
    if nest.input_count != 2 or not _is_product(nest) or constant_behind(op.operands[1 - position]):
        return None
    own, other, written = (axes(nest.maps[at]) for at in (position, 1 - position, 2))
    if own is None or other is None or written is None or not nest.reductions:
        return None
    if not own.keys() & other.keys() >= set(nest.reductions):
        return None
    columns = [loop for loop in written if loop in own and loop not in other and loop in nest.loops]
    summed = nest.reductions[-1]
    if not columns or op.operands[1 - position].type.shape[other[summed]] is None:
        return None
    return (own[columns[-1]], own[summed]) if op.result.type.shape[written[columns[-1]]] else None


def _is_product(nest: Nest) -> bool:
    product = summed_product(nest)
    if product is None or not nest.has_plain_operands or not nest.covers(-1):
        return False
    factors = {
        cast.operands[0] if (cast := factor.defined_by("arith.extf")) else factor
        for factor in product.operands
    }
    are_floats = all(operand.type.element in FLOATS for operand in nest.op.operands)
    return are_floats and factors == set(nest.op.body.args[:2])
