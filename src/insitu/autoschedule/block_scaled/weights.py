"""Chooses the weights to pack: those that only products and lookups read, if that pays.

A weight is a float constant, or codes that the model brings with the op that dequantizes them.
Packing gives the same bytes for the same matrix, in whatever order its axes were stored, so a
weight that a lookup and a product share is held once.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ... import interpret
from ...dialects import linalg
from ...dialects.insitu import ROUNDS_OPERANDS
from ...interpret.values import Array
from ...ir import BF16, F16, F32, I8, SHAPE_QUERY, VIEW, Builder, Operation, Value, byte_size
from ...schedule.fuse_elementwise import computes_nothing, is_elementwise
from ...schedule.nest import Nest, axes
from ...schedule.pack import constant_array, constant_behind
from ...simplify.quantized import tracing
from ...simplify.quantized.tracing import Tracer
from ...targets import Target
from ..cost_model import repays_packing
from ..traits import summed_product
from .codes import BLOCK, Codes, Layout, rounded
from .given import by_columns, in_blocks
from .kernel import layout_for
from .readers import pack, read_in_lookup, read_in_product

_FLOATS = (F32, F16, BF16)
_CASTS = ("arith.extf", "arith.truncf")
_MOST_FOLLOWED = 16  # Uses, so that the pass stays linear.
_MOST_BLOCK = 128  # Sums of more 16-bit by 8-bit products may not fit in 32 bits.


class _Matrix(NamedTuple):
    """How ops read one view of a weight."""

    value: Value
    elements: Array | Codes
    uses: list[tuple[Operation, int]]
    columns: int
    axis: int  # The one to cut into blocks.


def quantize_weights(module: Operation, target: Target, bits: int) -> None:
    """Round float constants to codes of so many bits."""
    for op in module.walk():
        is_stored = op.parent and op.name == "arith.constant" and constant_behind(op.result)
        if is_stored and op.result.type.element in _FLOATS:
            _pack(op.result, constant_array(op.result), target, bits, True)


def pack_dequantized_weights(module: Operation, target: Target, rounds_operands: bool) -> None:
    """Let products and lookups read the model's own codes."""
    ops, tracer = module.walk(), Tracer()
    if not any(op.name == "arith.constant" and op.result.type.element is I8 for op in ops):
        return
    for op in ops:
        if op.parent is None or not tracing.is_elementwise(op) or not op.result.type.is_static:
            continue
        tracer.visit(op)
        if codes := in_blocks(op) or _read_by_columns(op.result, tracer):
            rounds = rounds_operands or ROUNDS_OPERANDS in op.attrs
            _pack(op.result, codes, target, codes.bits, rounds)


def _read_by_columns(value: Value, tracer: Tracer) -> Codes | None:
    """Without blocks of its own, a weight gets them along the axis that a product sums."""
    is_traced = value in tracer.terms and value.type.element is F32
    choice = next(filter(None, (_axes_in(*use) for use in value.uses)), None) if is_traced else None
    return by_columns(value, choice[1], tracer) if choice else None


def _pack(weight: Value, elements: Array | Codes, target: Target, bits: int, rounds: bool) -> None:
    """All of its readers or none, so that the floats are not kept too."""
    matrices = list(_matrices(weight, elements))
    given = elements if isinstance(elements, Codes) else None
    layout = layout_for(target, bits, math.gcd(given.block, _MOST_BLOCK) if given else BLOCK)
    found = list(filter(None, matrices))
    if not found or len(found) < len(matrices) or layout.block < layout.fields:
        return
    size = weight.type.element_count * byte_size(weight.type.element)
    if not (given or repays_packing(size, sum(_packed_bytes(m, layout) for m in found), target)):
        return
    coded = [
        m.elements if isinstance(m.elements, Codes) else rounded(m.elements, m.axis, bits)
        for m in found
    ]
    if any(codes is None for codes in coded):
        return
    for matrix, codes in zip(found, coded):
        assert codes is not None and matrix.value.op is not None
        packed = pack(Builder.before(matrix.value.op), codes, matrix.columns, layout)
        for op, position in matrix.uses:
            if op.name == "tensor.extract":
                read_in_lookup(op, packed)
            else:
                read_in_product(op, position, packed, rounds)


def _packed_bytes(matrix: _Matrix, layout: Layout) -> int:
    shape = list(matrix.value.type.static_shape)
    shape[matrix.columns] += -shape[matrix.columns] % layout.width
    shape[matrix.axis] = -(-shape[matrix.axis] // layout.block)
    return math.prod(shape) * (layout.block * layout.bits // 8 + byte_size(BF16))


def _matrices(weight: Value, elements: Array | Codes) -> Iterator[_Matrix | None]:
    """For each view of the weight that is read. None if one cannot be packed."""
    pending = [(weight, elements)]
    while pending:
        (value, elements), uses = pending.pop(), []
        for op, position in value.uses:
            if position == 0 and (seen := _seen_through(op, elements)) is not None:
                pending.append((op.result, seen))
            elif not op.has(SHAPE_QUERY):
                uses.append((op, position))
        if uses:
            yield _matrix(value, elements, uses)


def _seen_through(op: Operation, elements: Array | Codes) -> Array | Codes | None:
    """The elements of the op's result, if it is a view, a transpose or a change of float type."""
    if len(op.results) != 1 or op.result.type.element not in _FLOATS:
        return None
    if op.has(VIEW) and len(op.operands) == 1 and not isinstance(elements, Codes):
        is_alike = elements.dtype == interpret.dtype_of(op.result.type) and op.result.type.is_static
        return interpret.evaluate(op, [elements])[0] if is_alike else None
    if (
        not linalg.is_structured(op)
        or len(op.operands) != 2
        or not is_elementwise(nest := Nest(op))
    ):
        return None
    value = op.body.terminator.operands[0]
    if cast := value.defined_by(*_CASTS):
        value = cast.operands[0]
    if value is not op.body.args[0] or not all(map.is_permutation for map in nest.maps):
        return None
    order = [nest.maps[0].results.index(expr) for expr in nest.maps[1].results]
    if isinstance(elements, Codes):
        return elements.transposed(order)
    is_narrowed = cast is not None and cast.name == "arith.truncf"
    with np.errstate(all="ignore"):
        narrow = elements.astype(interpret.dtype_of(op.result.type)) if is_narrowed else elements
    return narrow.transpose(order)


def _matrix(
    value: Value, elements: Array | Codes, uses: list[tuple[Operation, int]]
) -> _Matrix | None:
    long = [axis for axis, size in enumerate(value.type.shape) if size != 1]
    if len(long) < 2 or not value.type.is_static or 0 in value.type.shape:
        return None
    blocked = elements.axis if isinstance(elements, Codes) else long[-1]
    choices = {_axes_in(*use) for use in uses if use[0].name != "tensor.extract"}
    if not (choices or isinstance(elements, Codes)) and any(_is_spread(op) for op, _ in uses):
        return None
    choice, *others = choices or [([axis for axis in long if axis != blocked][-1], blocked)]
    if choice is None or others or (isinstance(elements, Codes) and choice[1] != blocked):
        return None
    return _Matrix(value, elements, uses, *choice)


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


def _axes_in(op: Operation, position: int) -> tuple[int, int] | None:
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
    are_floats = all(operand.type.element in _FLOATS for operand in nest.op.operands)
    return are_floats and factors == set(nest.op.body.args[:2])
