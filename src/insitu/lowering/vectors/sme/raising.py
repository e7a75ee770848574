"""Writes arm_sme ops as vector ops, for a target that lacks their instructions."""

from __future__ import annotations

from ....dialects import arith, arm_sme, scf, vector
from ....dialects.arith import compare
from ....dialects.common.slices import index_value
from ....dialects.vector import building
from ....dialects.vector.types import dimensions
from ....ir import AffineMap, Builder, FloatType, Operation, Value, create
from ....ir.rewrite import Rules
from .nodes import is_expression


def print_by_rows(op: Operation) -> None:
    """A tile has a line for each row. Other vectors nest, as fixed ones do."""
    builder, source, ending = Builder.before(op), op.operands[0], op.props["punctuation"]
    is_tile = arm_sme.is_tile(source.type)
    if not is_tile:
        builder.op("vector.print", punctuation="open")
    loop = scf.build_for(builder, 0, building.lanes_along(builder, dimensions(source.type)[0]), 1)
    inside, (row,) = builder.inside(loop.body), loop.body.args
    if not is_tile:
        separator = inside.inside(scf.build_if(inside, compare(inside, "ne", row, 0)).body)
        separator.op("vector.print", punctuation="comma")
        separator.op("scf.yield")
    part = building.extract(inside, source, row)
    inner = inside.op("vector.print", [part], punctuation=ending if is_tile else "no_punctuation")
    inside.op("scf.yield")
    if is_expression(part.type):
        print_by_rows(inner)
    if not is_tile:
        builder.op("vector.print", punctuation="close")
        builder.op("vector.print", punctuation=ending)
    op.erase()


def _oriented(builder: Builder, op: Operation, tile: Value) -> Value:
    return building.transpose(builder, tile, (1, 0) if op.props["layout"] == "vertical" else (0, 1))


def _window(op: Operation) -> tuple[AffineMap, list[bool], Value | None]:
    order = (1, 0) if op.props["layout"] == "vertical" else (0, 1)
    return AffineMap.projection(2, order), [True, True], op.optional("mask")


def _tile_load(builder: Builder, op: Operation) -> list[Value]:
    type, base, indices = op.result.type, op.operand("base"), op.group("indices")
    padding = op.optional("padding") or building.undefined(builder, type.element)
    return [vector.transfer_read(builder, base, indices, type, padding, *_window(op))]


def _tile_store(builder: Builder, op: Operation) -> list[Value]:
    tile, base = op.operands[:2]
    return vector.transfer_write(builder, tile, base, op.group("indices"), *_window(op)).results


def _slice(builder: Builder, op: Operation) -> Value:
    tile = _oriented(builder, op, op.operand("tile"))
    return building.extract(builder, tile, op.operand("tile_slice_index"))


def _with_slice(builder: Builder, op: Operation, line: Value) -> list[Value]:
    tile = _oriented(builder, op, op.operand("tile"))
    updated = building.insert(builder, line, tile, op.operand("tile_slice_index"))
    return [_oriented(builder, op, updated)]


def _load_tile_slice(builder: Builder, op: Operation) -> list[Value]:
    element = op.result.type.element
    place = op.operand("base"), op.group("indices"), arm_sme.slice_of(element)
    zero, mask = arith.constant(builder, 0, element), op.operand("mask")
    return _with_slice(builder, op, vector.transfer_read(builder, *place, zero, None, [True], mask))


def _store_tile_slice(builder: Builder, op: Operation) -> list[Value]:
    place = op.operand("base"), op.group("indices")
    vector.transfer_write(builder, _slice(builder, op), *place, None, [True], op.operand("mask"))
    return []


def _apart(builder: Builder, interleaved: Value, ways: int) -> list[Value]:
    parts = [interleaved]
    while len(parts) < ways:
        halves = [builder.op("vector.deinterleave", [part]).results for part in parts]
        parts = [pair[half] for half in range(2) for pair in halves]
    return parts


def _products(builder: Builder, op: Operation) -> list[Value]:
    type, widening = op.result.type, arm_sme.WIDENING.get(op.name)
    ways = widening.ways if widening else 1
    dims, row = dimensions(type), arm_sme.slice_of(type.element)
    total = op.optional("acc") or arith.constant(builder, 0, type)
    given = (*op.operands[:2], *op.group("lhsMask"), *op.group("rhsMask"))
    for lhs, rhs, *masks in zip(*(_apart(builder, value, ways) for value in given)):
        if widening:
            pairs = zip(widening.extensions, (lhs, rhs))
            lhs, rhs = (builder.value(name, [factor], row) for name, factor in pairs)
        if (widening.kind if widening else op.props["kind"]) == "sub":
            if isinstance(type.element, FloatType):
                lhs = builder.value("arith.negf", [lhs])
            else:
                lhs = builder.value("arith.subi", [arith.constant(builder, 0, row), lhs])
        mask = None
        if masks:
            rows, columns = (building.broadcast(builder, part, dims) for part in masks)
            mask = building.both(builder, building.transpose(builder, rows, (1, 0)), columns)
        product = create("vector.outerproduct", [lhs, rhs, total], [type])
        total = building.under_mask(builder, mask, product).result
    return [total]


def _streaming_vl(builder: Builder, op: Operation) -> list[Value]:
    lanes = building.lanes_along(builder, (arm_sme.LANES[op.props["type_size"]], True))
    return [index_value(builder, lanes)]


AS_VECTOR_OPS: Rules = {
    "arm_sme.streaming_vl": _streaming_vl,
    "arm_sme.get_tile": lambda builder, op: [building.undefined(builder, op.result.type)],
    "arm_sme.zero": lambda builder, op: [arith.constant(builder, 0, op.result.type)],
    "arm_sme.copy_tile": lambda builder, op: list(op.operands),
    "arm_sme.tile_load": _tile_load,
    "arm_sme.tile_store": _tile_store,
    "arm_sme.load_tile_slice": _load_tile_slice,
    "arm_sme.store_tile_slice": _store_tile_slice,
    "arm_sme.insert_tile_slice": lambda builder, op: _with_slice(builder, op, op.operands[0]),
    "arm_sme.extract_tile_slice": lambda builder, op: [_slice(builder, op)],
    **dict.fromkeys(arm_sme.PRODUCTS, _products),
}
