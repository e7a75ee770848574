"""A large constant of equal elements is written where it is needed, rather than stored."""

from __future__ import annotations

from ..dialects import arith
from ..dialects.linalg.builders import fill
from ..ir import INDEX, Builder, DenseAttr, FloatType, IntegerType, Operation, Type
from ..ir.symbols import lookup

_FEWEST_ELEMENTS = 256


def fill_instead_of_copying(module: Operation) -> None:
    for op in module.walk():
        source = (
            op.operands[0].defined_by("memref.get_global") if op.name == "memref.copy" else None
        )
        definition = source and lookup(source, source.props["name"])
        if source is None or definition is None or not definition.props["constant"]:
            continue
        value = definition.props["initial_value"]
        if not isinstance(value, DenseAttr) or not _is_plain(value.type.element):
            continue
        if value.is_splat and value.type.element_count >= _FEWEST_ELEMENTS:
            builder = Builder.before(op)
            fill(builder, arith.constant(builder, value.splat()), op.operands[1])
            op.erase()
            if not source.result.uses:
                source.erase()


def _is_plain(scalar: Type) -> bool:
    is_signless = isinstance(scalar, IntegerType) and not scalar.signedness
    return isinstance(scalar, FloatType) or scalar is INDEX or is_signless
