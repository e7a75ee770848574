"""Chooses the weights to pack: those that only products and lookups read, if that pays.

A weight is a float constant, or codes that the model brings with the op that dequantizes them.
Packing gives the same bytes for the same matrix, in whatever order its axes were stored, so a
weight that a lookup and a product share is held once.
"""

from __future__ import annotations

import math

import numpy as np

from ...dialects.insitu import ROUNDS_OPERANDS
from ...interpret.values import Array
from ...ir import BF16, F32, I8, Builder, Operation, Value, byte_size
from ...schedule.pack import constant_array, constant_behind
from ...simplify.quantized import tracing
from ...simplify.quantized.lookups import look_up_codes
from ...simplify.quantized.tracing import Tracer
from ...targets import Target
from ..cost_model import repays_packing
from .codes import BLOCK, Codes, Layout, rounded
from .given import by_columns, in_blocks
from .kernel import layout_for
from .matrices import FLOATS, Matrix, View, matrices, summed_axis
from .readers import one_layer, pack, read_in_lookup, read_in_product

_MOST_BLOCK = 128  # Sums of more 16-bit by 8-bit products may not fit in 32 bits.


def quantize_weights(module: Operation, target: Target, bits: int) -> None:
    """Round float constants to codes of so many bits."""
    for op in module.walk():
        is_stored = op.parent and op.name == "arith.constant" and constant_behind(op.result)
        if is_stored and op.result.type.element in FLOATS:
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
        elif term := tracer.terms.get(op.result):
            look_up_codes(op.result, term)


def _read_by_columns(value: Value, tracer: Tracer) -> Codes | None:
    """Without blocks of its own, a weight gets them along the axis that a product sums."""
    is_traced = value in tracer.terms and value.type.element is F32
    axis = summed_axis(value) if is_traced else None
    return None if axis is None else by_columns(value, axis, tracer)


def _pack(weight: Value, elements: Array | Codes, target: Target, bits: int, rounds: bool) -> None:
    """All of its readers or none, so that the floats are not kept too."""
    every = list(matrices(View(weight, [elements])))
    found, given = list(filter(None, every)), elements if isinstance(elements, Codes) else None
    readers = [op for matrix in found for op, _ in matrix.uses]
    layout = layout_for(target, bits, math.gcd(given.block, _MOST_BLOCK) if given else BLOCK)
    if len(found) < len(every) or len(set(readers)) < len(readers) or layout.block < layout.fields:
        return
    size = weight.type.element_count * byte_size(weight.type.element)
    if not (given or repays_packing(size, sum(_packed_bytes(m, layout) for m in found), target)):
        return
    coded = list(filter(None, (_codes_of(matrix, bits) for matrix in found)))
    for (view, uses, columns, _), codes in zip(found, coded) if len(coded) == len(found) else ():
        assert view.value.op is not None and weight.op is not None
        packed = pack(Builder.before(weight.op), codes, columns + (view.layer is not None), layout)
        if view.layer is not None:
            packed = one_layer(Builder.before(view.value.op), packed, view.layer)
        for op, position in uses:
            if op.name == "tensor.extract":
                read_in_lookup(op, packed)
            else:
                read_in_product(op, position, packed, rounds)


def _codes_of(matrix: Matrix, bits: int) -> Codes | None:
    first, layers = matrix.view.layers[0], matrix.view.layers
    if isinstance(first, Codes):
        return first
    if matrix.view.layer is None:
        return rounded(first, matrix.axis, bits)
    return rounded(np.array(layers), matrix.axis + 1, bits)


def _packed_bytes(matrix: Matrix, layout: Layout) -> int:
    shape = list(matrix.view.value.type.static_shape)
    shape[matrix.columns] += -shape[matrix.columns] % layout.width
    shape[matrix.axis] = -(-shape[matrix.axis] // layout.block)
    blocks = len(matrix.view.layers) * math.prod(shape)
    return blocks * (layout.block * layout.bits // 8 + byte_size(BF16))
