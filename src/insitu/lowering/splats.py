"""A large constant of equal elements is written where it is needed, rather than stored."""

from __future__ import annotations

from ..dialects import arith
from ..dialects.linalg.builders import fill
from ..ir import INDEX, Builder, DenseAttr, FloatType, IntegerType, Operation, Type
from ..ir.rewrite import rewrite
from ..ir.symbols import lookup

_FEWEST_ELEMENTS = 256


def fill_instead_of_copying(module: Operation) -> None:
    rewrite(module, {"memref.copy": _fill})


def _fill(builder: Builder, copy: Operation) -> bool:
    source = copy.operands[0].defined_by("memref.get_global")
    definition = source and lookup(source, source.props["name"])
    if source is None or definition is None or not definition.props["constant"]:
        return False
    value = definition.props["initial_value"]
    if not isinstance(value, DenseAttr) or not _is_plain(value.type.element):
        return False
    if not value.is_splat or value.type.element_count < _FEWEST_ELEMENTS:
        return False
    fill(builder, arith.constant(builder, value.splat()), copy.operands[1])
    copy.erase()
    if not source.result.uses:
        source.erase()
    return True


def _is_plain(scalar: Type) -> bool:
    is_signless = isinstance(scalar, IntegerType) and not scalar.signedness
    return isinstance(scalar, FloatType) or scalar is INDEX or is_signless
