"""Computes on narrow integers what a program computes on the numbers that they stand for.

Importers write quantized layers as their formats define them, with zero points subtracted and
scales applied before each product. This leaves *raw contractions*, whose body widens two narrow
integers, multiplies and adds, and elementwise ops after them.
"""

from __future__ import annotations

from ...dialects import linalg
from ...ir import FloatType, Operation
from .contractions import fold_contraction
from .narrow import narrow_elementwise, narrow_maximum
from .scaled import NARROW
from .tracing import CONVERSIONS, Tracer, is_elementwise, is_plain


def fold_quantization(module: Operation, strict_fp: bool = False) -> bool:
    """Says whether there is anything to clean up. With `strict_fp`, sums of floats stay."""
    ops = module.walk()
    if not any(op.name in CONVERSIONS and op.operands[0].type in NARROW for op in ops):
        return False
    tracer = Tracer()
    for op in ops:
        if op.parent is None or len(op.results) != 1:
            continue
        element = op.result.type.element
        if is_plain(op) and "reduction" in linalg.iterator_types(op):
            keeps_order = strict_fp and isinstance(element, FloatType)
            if keeps_order or not fold_contraction(op, tracer):
                narrow_maximum(op, tracer)
        elif not (element in NARROW and is_elementwise(op) and narrow_elementwise(op, tracer)):
            tracer.visit(op)
    return True
