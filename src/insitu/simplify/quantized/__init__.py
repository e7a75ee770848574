"""Computes on narrow integers what a program computes on the numbers that they stand for.

Importers write quantized layers as their formats define them, with zero points subtracted and
scales applied before each product. This leaves *raw contractions*, whose body widens two narrow
integers, multiplies and adds, and elementwise ops after them.

| Module | Its job |
|---|---|
| `terms`, `scaled` | Expressions over elements, and those of them that dequantize |
| `tracing` | The term of each tensor, through transposes, reshapes, slices and pads |
| `lookups` | Tables and reversals, which read the codes |
| `contractions` | Zero points and scales out of sums of products |
| `rescaling` | The scale of a result into those of its operands |
| `narrow` | Moves, clamps and maxima on the integers themselves |
"""

from __future__ import annotations

from ...dialects import linalg
from ...ir import FloatType, Operation
from ..dead_code import remove_dead_code
from .contractions import fold_contraction
from .narrow import join_shared_conversion, narrow_elementwise, narrow_maximum
from .rescaling import fold_divisor
from .scaled import NARROW
from .tracing import CONVERSIONS, Tracer, is_elementwise, is_plain


def fold_quantization(module: Operation, strict_fp: bool = False) -> bool:
    """Says whether there is anything to clean up. With `strict_fp`, sums of floats stay."""
    ops = module.walk()
    if not any(op.name in CONVERSIONS and op.operands[0].type in NARROW for op in ops):
        return False
    tracer = Tracer()
    for op in ops:
        if op.parent and len(op.results) == 1 and not _rewrite(op, tracer, strict_fp):
            tracer.visit(op)
    remove_dead_code(module)
    for value, term in tracer.terms.items():
        join_shared_conversion(value, term)
    return True


def _rewrite(op: Operation, tracer: Tracer, strict_fp: bool) -> bool:
    """Says whether the op was replaced."""
    if not is_plain(op):
        return False
    element = op.result.type.element
    may_round_anew = isinstance(element, FloatType) and not strict_fp
    if "reduction" in linalg.iterator_types(op):
        may_fold = may_round_anew or not isinstance(element, FloatType)
        return (may_fold and fold_contraction(op, tracer)) or narrow_maximum(op, tracer)
    if not is_elementwise(op):
        return False
    if element in NARROW:
        return narrow_elementwise(op, tracer)
    return may_round_anew and fold_divisor(op, tracer)
