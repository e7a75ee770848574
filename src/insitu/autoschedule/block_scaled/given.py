"""Finds the codes that a model brings, behind the ops that dequantize them."""

from __future__ import annotations

import numpy as np

from ... import interpret
from ...dialects import arith
from ...interpret.values import Array
from ...ir import F32, I8, AffineMap, Operation, Value
from ...schedule.nest import Nest, axes, body_ops, panel
from ...simplify.quantized.scaled import as_scaled
from ...simplify.quantized.terms import Load, evaluate, loads, loops_of
from ...simplify.quantized.tracing import Tracer
from .codes import Codes


def in_blocks(op: Operation) -> Codes | None:
    """w[n, k] = (uitofp(codes[n, k]) - zeros[n, k floordiv 32]) * scales[n, k floordiv 32]"""
    if len(op.operands) != 4 or len(op.results) != 1 or op.result.type.element is not F32:
        return None
    steps = body_ops(op)
    if [step.name for step in steps] != ["arith.uitofp", "arith.subf", "arith.mulf"]:
        return None
    (code, scale, zero, _), maps = op.body.args, Nest(op).maps
    wanted = [[code], [steps[0].result, zero], [steps[1].result, scale], [steps[2].result]]
    if [list(step.operands) for step in op.body.ops] != wanted:
        return None
    cut = [(a, b) for a, b in zip(maps[0].results, maps[1].results) if a is not b]
    is_plain = maps[0].is_identity and maps[0] is maps[3] and maps[1] is maps[2]
    if not is_plain or len(cut) != 1 or len(maps[1].results) != len(maps[0].results):
        return None
    axis, block = panel(cut[0][1]) or (0, 0)
    stored = [array for array in map(_elements_of, op.operands[:3]) if array is not None]
    if not block or cut[0][1] is not cut[0][0] // block or len(stored) < 3 or code.type is not I8:
        return None
    return _codes(stored[0].view(np.uint8), stored[1], stored[2], axis, block)


def by_columns(value: Value, axis: int, tracer: Tracer) -> Codes | None:
    """If the value dequantizes constant bytes, with a scale that does not change along `axis`."""
    term, shape = tracer.term(value), list(value.type.static_shape)
    scaled = as_scaled(term)
    if scaled is None or scaled.codes.type is not I8 or len(loops_of(scaled.codes)) < 2:
        return None
    arrays = {load: _along_axes(load, len(shape)) for load in loads(term)}
    given = {load: array for load, array in arrays.items() if array is not None}
    if len(given) < len(arrays) or list(given[scaled.codes].shape) != shape:
        return None
    parts, shape[axis] = [], 1
    for part, usual in ((scaled.scale, 1), (scaled.zero, 0)):
        found = np.asarray(usual) if part is None else evaluate(part, given)
        if found is None or (found.ndim and found.shape[axis] > 1):
            return None
        parts.append(np.broadcast_to(found.astype(np.float32), shape))
    offset = 128 * scaled.is_signed
    codes = given[scaled.codes].view(np.uint8) ^ np.uint8(offset)
    return _codes(codes, parts[0], parts[1] + offset, axis, 1 << codes.shape[axis].bit_length())


def _along_axes(load: Load, rank: int) -> Array | None:
    """The elements of a constant, with the axes of the tensor that is computed from it."""
    array = _elements_of(load.value)
    found = axes(AffineMap(rank, 0, load.at))
    if array is None or found is None or array.ndim != len(load.at):
        return None
    array = array[tuple(slice(None) if at in found.values() else 0 for at in range(array.ndim))]
    array = np.transpose(array, np.argsort(list(found)).tolist())
    return np.expand_dims(array, [axis for axis in range(rank) if axis not in found])


def _codes(codes: Array, scales: Array, zeros: Array, axis: int, block: int) -> Codes | None:
    largest = codes.max(initial=0)
    bits = next(bits for bits in (2, 4, 8) if largest < 1 << bits)
    is_finite = np.isfinite(scales).all() and np.isfinite(zeros).all()
    return Codes(codes, scales, zeros, axis, block, bits) if is_finite else None


def _elements_of(value: Value) -> Array | None:
    """Of a constant. One that repeats a number may have become a fill."""
    fill = value.defined_by("linalg.fill")
    attribute = arith.constant_attr(fill.operands[0] if fill else value)
    if attribute is None or attribute.type.element is not value.type.element:
        return None
    array = interpret.from_attribute(attribute)
    return np.broadcast_to(array, value.type.static_shape) if value.type.is_static else None
