"""Identities of floats, selections and conversions. Those of floats are exact."""

from __future__ import annotations

from ...dialects.arith import neutral, uniform
from ...ir import I1, FloatAttr, FloatType, IntegerType, Operation, bit_width
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from .matching import filled, has_bits

RULES = RuleSet()

_EXTREMES = ("arith.maximumf", "arith.minimumf", "arith.maxnumf", "arith.minnumf")
_EXTENSIONS = ("arith.extsi", "arith.extui")


@RULES.on("arith.addf", "arith.subf", "arith.mulf", "arith.divf", *_EXTREMES)
def _neutral_operand(rewriter: Rewriter, op: Operation) -> Outcome:
    left, right = op.operands
    if left is right and op.name in _EXTREMES:
        return left
    number, stem = uniform(right), op.name.removeprefix("arith.")
    wanted = 0.0 if stem == "subf" else neutral("mulf" if stem == "divf" else stem, right.type)
    # Unlike `==`, the spelling tells the two zeros apart and takes all NaNs as one.
    is_neutral = isinstance(number, FloatAttr) and number.value.hex() == float(wanted).hex()
    return left if is_neutral else None


@RULES.on("arith.mulf", "arith.divf")
def _negations_cancel(rewriter: Rewriter, op: Operation) -> Outcome:
    left, right = (operand.defined_by("arith.negf") for operand in op.operands)
    if left is None or right is None:
        return None
    return rewriter.update(op, {"lhs": left.operands, "rhs": right.operands})


@RULES.on("arith.select")
def _decided_selection(rewriter: Rewriter, op: Operation) -> Outcome:
    condition, chosen, other = op.operands
    if chosen is other or has_bits(condition, 1) or other.defined_by("ub.poison"):
        return chosen
    if has_bits(condition, 0) or chosen.defined_by("ub.poison"):
        return other
    comparison = condition.defined_by("arith.cmpi")
    if comparison and {*comparison.operands} == {chosen, other}:
        return {"eq": other, "ne": chosen}.get(comparison.props["predicate"])
    return None


@RULES.on("arith.select")
def _selected_truth(rewriter: Rewriter, op: Operation) -> Outcome:
    """Choosing between 1 and 0 gives the condition itself."""
    condition, chosen, other = op.operands
    type = op.result.type
    if type.with_element(I1) is not condition.type:
        return None
    if type.element is I1 and has_bits(chosen, 0) and has_bits(other, 1):
        return rewriter.value("arith.xori", [condition, filled(rewriter, 1, type)])
    if isinstance(type.element, IntegerType) and has_bits(chosen, 1) and has_bits(other, 0):
        return condition if type.element is I1 else rewriter.value("arith.extui", [condition], type)
    return None


@RULES.on("arith.select")
def _simpler_selection(rewriter: Rewriter, op: Operation) -> Outcome:
    condition, chosen, other = op.operands
    negation = condition.defined_by("arith.xori")
    if negation and has_bits(negation.operands[1], 1):
        op.set_operands([negation.operands[0], other, chosen])
        return True
    for position in (1, 2):
        inner = op.operands[position].defined_by(op.name)
        if inner and inner is not op and inner.operands[0] is condition:
            op.set_operand(position, inner.operands[position])
            return True
    return None


@RULES.on(*_EXTENSIONS, "arith.trunci")
def _integer_conversions(rewriter: Rewriter, op: Operation) -> Outcome:
    inner = op.operands[0].defined_by(*_EXTENSIONS, op.name)
    if inner is None or (op.name, inner.name) == ("arith.extui", "arith.extsi"):
        return None
    source, type = inner.operands[0], op.result.type
    if source.type is type:
        return source
    narrows = bit_width(type.element) < bit_width(source.type.element)
    return rewriter.value("arith.trunci" if narrows else inner.name, [source], type)


@RULES.on_pair("arith.truncf", producer="arith.extf")
def _float_round_trip(rewriter: Rewriter, op: Operation, inner: Operation) -> Outcome:
    """Only where the type in the middle has the range: f16 lacks that of f8E8M0FNU."""
    if inner.operands[0].type is not op.result.type:
        return None
    source, middle = op.result.type.element, inner.result.type.element
    assert isinstance(source, FloatType) and isinstance(middle, FloatType)
    pairs = zip(source.format[:2], middle.format[:2])  # The bits of the exponent and the mantissa.
    return inner.operands[0] if all(ours <= theirs for ours, theirs in pairs) else None


@RULES.on_pair("arith.index_cast", "arith.index_castui", "index.casts", "index.castu")
def _index_round_trip(rewriter: Rewriter, op: Operation, inner: Operation) -> Outcome:
    """Only where the type in the middle loses no bits."""
    is_lossless = bit_width(inner.result.type.element) >= bit_width(op.result.type.element)
    return inner.operands[0] if is_lossless and inner.operands[0].type is op.result.type else None


@RULES.on("builtin.unrealized_conversion_cast")
def _conversion_round_trip(rewriter: Rewriter, op: Operation) -> Outcome:
    types = [result.type for result in op.results]
    inner = op.operands[0].defined_by(op.name) if op.operands else None
    sources = [op.operands, inner.operands if inner and inner.results == op.operands else []]
    return next((list(row) for row in sources if row and [v.type for v in row] == types), None)
