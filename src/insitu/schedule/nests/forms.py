"""Computes the forms of the index engine with ops."""

from __future__ import annotations

from collections.abc import Hashable

from ...analysis.indices import Compound, Linear
from ...analysis.indices.linear import compounds_in
from ...dialects import arith
from ...dialects.common.slices import Index, index_value
from ...ir import INDEX, Builder, Type, Value
from ...ir.loops import Extent

_OPS = {"*": "muli", "min": "minsi", "max": "maxsi", "floordiv": "floordivsi"}


def converted(builder: Builder, value: Value, type: Type = INDEX) -> Value:
    """An integer as an index, or the reverse."""
    return value if value.type is type else builder.value("arith.index_cast", [value], type)


def can_compute(form: Linear) -> bool:
    """Whether `computed` takes it, and gives code that cannot fail."""
    divisors = [
        term.operands[1] for term in compounds_in([form]) if term.kind in ("floordiv", "mod")
    ]
    return all(isinstance(name, Value | Extent) for name in form.symbols) and all(
        (divisor.as_constant or 0) > 0 for divisor in divisors
    )


def computed(builder: Builder, form: Linear) -> Index:
    total: Index = form.constant
    for term, factor in form.terms.items():
        value = _term(builder, term)
        value = value if factor == 1 else arith.combine(builder, "muli", value, factor)
        total = value if total == 0 else arith.combine(builder, "addi", value, total)
    return total


def _term(builder: Builder, term: Hashable) -> Value:
    if isinstance(term, Value):
        return converted(builder, term)
    if isinstance(term, Extent):
        return builder.value("memref.dim", [term.shaped, index_value(builder, term.axis)])
    assert isinstance(term, Compound)
    operands = [computed(builder, operand) for operand in term.operands]
    if term.kind != "mod":
        return arith.combine(builder, _OPS[term.kind], *operands)
    whole = arith.combine(builder, "floordivsi", *operands)
    rounded = arith.combine(builder, "muli", whole, operands[1])
    return arith.combine(builder, "subi", operands[0], rounded)
