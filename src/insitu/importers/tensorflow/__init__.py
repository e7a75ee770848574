"""TensorFlow ops to StableHLO.

Each result's shape is worked out from the operands, as exports often leave it vague. A size may be
dynamic anywhere but along a window or among a convolution's channels.
"""

from __future__ import annotations

from ...dialects import tensor
from ...dialects.stablehlo.check import agree
from ...ir import Builder, Operation, Value, is_unranked
from ...ir.rewrite import rewrite
from ...simplify.folds.matching import before_cast
from ..arrays import Arrays
from . import arithmetic, layout, windows

_RULES = arithmetic.RULES | layout.RULES | windows.RULES


def lower_to_stablehlo(module: Operation) -> None:
    rewrite(module, {"tf.*": _lower})


def _lower(_: Builder, op: Operation) -> Value:
    op.set_operands(map(_most_precise, op.operands))
    if any(is_unranked(value.type) for value in op.operands):
        raise op.error("is supported only on operands of known rank")
    arrays = Arrays.lowering(op)
    value, declared = _RULES[op.name.removeprefix("tf.")](arrays, op).value, op.result.type
    fits = is_unranked(declared) or agree(value.type.shape, declared.shape)
    if not fits or value.type.element is not declared.element:
        raise op.error(f"gives '{value.type}', but its result has the type '{declared}'")
    return tensor.cast(arrays, value, declared)


def _most_precise(value: Value) -> Value:
    """Looks through a cast that only forgets sizes."""
    cast = value.defined_by("tensor.cast")
    return cast.operands[0] if cast and is_unranked(value.type) else before_cast(value)
