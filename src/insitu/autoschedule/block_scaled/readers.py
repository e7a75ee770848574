"""Products and lookups of a packed weight. Each is an ordinary op that expands what it reads.

    c[m, n] += a[m, k] * b[n, k]
becomes, for 4 bits in blocks of 32, panels of 16 and 4 streams,
    word = words[k floordiv 8 mod 4, n floordiv 16, k floordiv 32, n mod 16]
    scale = scales[n floordiv 16, k floordiv 32, n mod 16]
    c[m, n] += a[m, k] * ((word >> shift(k) & 15) - zero) * scale

So the interpreter and any schedule give it its meaning.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ... import interpret
from ...dialects import arith, linalg, tensor
from ...dialects.common.slices import Index, index_value
from ...dialects.insitu import PACKED_WEIGHT
from ...interpret.values import Array
from ...ir import (
    F32,
    I32,
    I64,
    AffineMap,
    Builder,
    DenseArrayAttr,
    Operation,
    TensorType,
    Type,
    Value,
)
from ...ir.affine import AffineExpr, dim
from ...schedule.combiners import summed_product
from ...schedule.nest import Nest, axes, panel
from ...schedule.shaped import box_of, empty_like, replace
from .codes import WORD_BITS, Codes, Layout, in_panels, narrowest, words_of


class Packed(NamedTuple):
    """A weight as constants. Zeros that are all equal are a scalar."""

    words: Value
    scales: Value
    zeros: Value
    order: Sequence[int]  # Of the weight's axes. The last two are the columns and the blocked one.
    layout: Layout


def pack(builder: Builder, weight: Codes, columns: int, layout: Layout) -> Packed:
    others = (axis for axis in range(weight.codes.ndim) if axis not in (columns, weight.axis))
    order = [*others, columns, weight.axis]
    codes, scales, zeros = weight.with_block(layout.block).transposed(order)[:3]

    def constant(array: Array, element: Type) -> Value:
        type = TensorType(array.shape, element)
        return arith.constant(builder, interpret.to_attribute(array, type))

    def floats(array: Array) -> Value:
        return constant(in_panels(array, layout.width), narrowest(array))

    is_uniform = np.all(zeros == zeros.flat[0])
    zero = arith.constant(builder, float(zeros.flat[0]), F32) if is_uniform else floats(zeros)
    return Packed(constant(words_of(codes, layout), I32), floats(scales), zero, order, layout)


def one_layer(builder: Builder, stacked: Packed, layer: Index) -> Packed:
    """Of weights that were packed with their layers along the first axis."""

    def taken(table: Value, axis: int) -> Value:
        if not table.type.rank:
            return table
        shape = [size for other, size in enumerate(table.type.shape) if other != axis]
        return tensor.extract_slice(
            builder, table, box_of(builder, table, {axis: (layer, 1)}), shape
        )

    words, scales, zeros = map(taken, stacked[:3], (1, 0, 0))
    return Packed(words, scales, zeros, [axis - 1 for axis in stacked.order[1:]], stacked.layout)


def with_number(builder: Builder, name: str, value: Value, number: float) -> Value:
    return builder.value(f"arith.{name}", [value, arith.constant(builder, number, value.type)])


def as_float(builder: Builder, value: Value, element: Type = F32) -> Value:
    """Between f32 and a narrower float."""
    if value.type.element is element:
        return value
    type = element if value.type is value.type.element else value.type.with_element(element)
    return builder.value("arith.extf" if element is F32 else "arith.truncf", [value], type)


def shift_at(builder: Builder, position: Value, layout: Layout) -> Value:
    """`Layout.shift`, for the code at an index along the blocked axis."""
    field = with_number(builder, "andi", position, layout.fields - 1)
    field = builder.value("arith.index_cast", [field], I32)
    way = with_number(builder, "andi", field, layout.ways - 1)
    step = with_number(builder, "shrui", field, layout.ways.bit_length() - 1)
    way = with_number(builder, "muli", way, WORD_BITS // layout.ways)
    return builder.value("arith.addi", [way, with_number(builder, "muli", step, layout.bits)])


def expanded(builder: Builder, parts: Sequence[Value], shift: Value, bits: int) -> Value:
    """An element of the weight, from its word, its scale and its zero. Or a vector of them."""
    word, scale, zero = parts[0], *(as_float(builder, part) for part in parts[1:])
    code = with_number(builder, "andi", builder.value("arith.shrui", [word, shift]), 2**bits - 1)
    centered = builder.value("arith.subf", [builder.value("arith.sitofp", [code], zero.type), zero])
    return builder.value("arith.mulf", [centered, scale])


def _indices(point: Sequence[AffineExpr], layout: Layout) -> list[list[AffineExpr]]:
    """Where the word, the scale and the zero of an element lie. Its axes are in `Packed.order`."""
    *others, column, position = point
    number, lane, word = column // layout.width, column % layout.width, position // layout.fields
    row = position // (layout.fields * layout.streams)
    of_block = [*others, number, position // layout.block, lane]
    return [[word % layout.streams, *others, number, row, lane], of_block, of_block]


def _computed(builder: Builder, expr: AffineExpr, point: Sequence[Value]) -> Value:
    """One of `_indices`. They divide only by powers of two, and nothing is negative."""
    if expr.is_leaf:
        return index_value(builder, expr.value if expr.is_constant else point[expr.value])
    whole, divisor = _computed(builder, expr.lhs, point), expr.rhs.value
    if expr.kind == "mod":
        return with_number(builder, "andi", whole, divisor - 1)
    return with_number(builder, "shrui", whole, divisor.bit_length() - 1)


def read_in_lookup(lookup: Operation, weight: Packed) -> None:
    builder, layout = Builder.before(lookup), weight.layout
    point = [lookup.operands[1 + axis] for axis in weight.order]
    tables = zip(weight[:3], _indices(AffineMap.identity(len(point)).results, layout))
    parts = [
        builder.value("tensor.extract", [table, [_computed(builder, e, point) for e in exprs]])
        if table.type.rank
        else table
        for table, exprs in tables
    ]
    element = expanded(builder, parts, shift_at(builder, point[-1], layout), layout.bits)
    replace(lookup, [as_float(builder, element, lookup.result.type)])


def read_in_product(op: Operation, position: int, weight: Packed, rounds_operand: bool) -> None:
    """The weight takes the place of the input at `position`. The sums are in f32."""
    builder, nest, layout = Builder.before(op), Nest(op), weight.layout
    point = [nest.maps[position].results[axis] for axis in weight.order]

    def body(inside: Builder, arguments: list[Value]) -> list[Value]:
        operand, *parts, total = arguments
        shift = shift_at(inside, inside.value("linalg.index", dim=point[-1].value), layout)
        element = expanded(inside, [*parts, weight.zeros][:3], shift, layout.bits)
        product = inside.op("arith.mulf", [as_float(inside, operand), element])
        product.attrs[PACKED_WEIGHT] = DenseArrayAttr(I64, (*layout, rounds_operand))
        return [inside.value("arith.addf", [total, product.result])]

    tables = [table for table in weight[:3] if table.type.rank]
    own = (AffineMap(len(nest.sizes), 0, exprs) for exprs in _indices(point, layout)[: len(tables)])
    maps = [nest.maps[1 - position], *own, nest.maps[-1]]
    inputs, start = [op.operands[1 - position], *tables], _converted(builder, op.operands[-1], F32)
    sums = linalg.build_generic(builder, inputs, [start], maps, nest.iterators, body)
    replace(op, [_converted(builder, sums.result, op.result.type.element)])


def _converted(builder: Builder, value: Value, element: Type) -> Value:
    if value.type.element is element:
        return value
    dest, rank = empty_like(builder, value), value.type.rank
    dest.type = dest.type.with_element(element)
    maps, iterators = [AffineMap.identity(rank)] * 2, ["parallel"] * rank
    return linalg.build_generic(
        builder, [value], [dest], maps, iterators, lambda b, x: [as_float(b, x[0], element)]
    ).result


class Product(NamedTuple):
    """What `read_in_product` made. Fusion may have moved its inputs, or made a scalar of one."""

    operand: int  # Positions among the inputs.
    words: int
    scales: int | float
    zeros: int | float
    along: int  # The loop over the columns.
    step: int  # The loop that runs through the blocks.
    layout: Layout
    rounds_operand: bool

    @property
    def zero_code(self) -> int | None:
        """The code that stands for zero in every block, if there is one."""
        is_code = isinstance(self.zeros, float) and self.zeros in range(1 << self.layout.bits)
        return int(self.zeros) if is_code else None


def packed_product(nest: Nest) -> Product | None:
    product = summed_product(nest) if nest.on_tensors else None
    marks = product and product.attrs.get(PACKED_WEIGHT)
    if product is None or not isinstance(marks, DenseArrayAttr):
        return None
    *numbers, rounds_operand = map(int, marks.values)
    try:
        layout, (operand, element) = Layout(*numbers), product.operands
        centered, scale = _operands(element, "arith.mulf")
        code, zero = _operands(centered, "arith.subf")
        for name in ("arith.sitofp", "arith.andi", "arith.shrui"):
            code = _operands(code, name)[0]
        found = [_source(nest, value) for value in (operand, code, scale, zero)]
        if not (isinstance(found[0], int) and isinstance(found[1], int)):
            return None
        (along, _), (step, _) = map(_panel, nest.maps[found[1]].results[-3:-1])
    except (TypeError, ValueError):
        return None
    made = Product(found[0], found[1], found[2], found[3], along, step, layout, rounds_operand > 0)
    return made if _fits(nest, made) else None


def _operands(value: Value, name: str) -> list[Value]:
    if (op := value.defined_by(name)) is None:
        raise ValueError(name)
    return op.operands


def _source(nest: Nest, value: Value) -> int | float:
    if widening := value.defined_by("arith.extf"):
        value = widening.operands[0]
    if (number := arith.uniform(value)) is not None:
        return float(number.value)
    return nest.op.body.args[: nest.input_count].index(value)


def _panel(expr: AffineExpr) -> tuple[int, int]:
    if (found := panel(expr)) is None:
        raise ValueError(expr)
    return found


def _fits(nest: Nest, product: Product) -> bool:
    """Whether a kernel that reads whole blocks and panels stays within the operands."""
    layout, along, step = product.layout, product.along, product.step
    columns, length, own = nest.sizes[along], nest.sizes[step], axes(nest.maps[product.operand])
    if not (columns and length and own and step in own and along not in own and nest.covers(-1)):
        return False
    if layout.bits not in (2, 4, 8) or layout.ways not in (1, 2, 4) or layout.width < 2:
        return False
    if (
        min(layout) < 1
        or layout.block.bit_count() != 1
        or layout.block % (layout.fields * layout.streams)
    ):
        return False
    panels, blocks = -(-columns // layout.width), -(-length // layout.block)
    rows = blocks * layout.block // (layout.fields * layout.streams)
    wanted = zip(product[1:4], _indices([dim(along), dim(step)], layout), (rows, blocks, blocks))
    words = nest.inputs[product.words].type
    return (words.element, words.shape[0]) == (I32, layout.streams) and all(
        nest.inputs[at].type.shape[-3:] == (panels, count, layout.width)
        and list(nest.maps[at].results[-3:]) == exprs[-3:]
        for at, exprs, count in wanted
        if isinstance(at, int)
    )
