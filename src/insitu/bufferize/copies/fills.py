"""Writes a constant of equal elements where it is needed, rather than storing it.

memref.copy @zeros, %t    =>    linalg.fill ins(0.0) outs(%t)
"""

from __future__ import annotations

from ...dialects import arith, linalg
from ...ir import INDEX, Builder, DenseAttr, FloatType, IntegerType, Operation, Type, is_unranked
from ...ir.symbols import lookup


def fill_instead_of_copying(module: Operation, least: int) -> None:
    """For constants of at least so many elements. A private one that is left unused goes."""
    filled: set[Operation] = set()
    for copy in (op for op in module.walk() if op.name == "memref.copy"):
        source, target = copy.operands[0].defined_by("memref.get_global"), copy.operands[1]
        definition = source and lookup(source, source.props["name"])
        if source is None or definition is None or not definition.props["constant"]:
            continue
        value = definition.props["initial_value"]
        if not isinstance(value, DenseAttr) or not _is_plain(value.type.element):
            continue
        if value.is_splat and value.type.element_count >= least and not is_unranked(target.type):
            builder = Builder.before(copy)
            linalg.fill(builder, arith.constant(builder, value.splat()), target)
            copy.erase()
            if not source.result.uses:
                source.erase()
            filled.add(definition)
    if filled:
        from ...simplify.symbols import remove_dead_symbols  # Slow to import.

        remove_dead_symbols(module, filled.__contains__)


def _is_plain(scalar: Type) -> bool:
    is_signless = isinstance(scalar, IntegerType) and not scalar.signedness
    return isinstance(scalar, FloatType) or scalar is INDEX or is_signless
