"""Identities in the arith and index dialects. Those of floats are exact."""

from __future__ import annotations

from ...dialects.arith import INTEGER_EXTENSIONS, neutral, uniform, uniform_int
from ...ir import I1, FloatAttr, FloatType, IntegerType, Operation, Value, bit_width
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from .matching import filled, has_bits, mask_truth

RULES = RuleSet()

# Each op's name in arith, by its name in the index dialect.
_INDEX_OPS = {
    **{name: f"{name}i" for name in ("add", "sub", "mul", "and", "or", "xor", "shl")},
    **{
        f"{stem}{sign}": f"{stem}{sign}i"
        for stem in ("div", "ceildiv", "rem", "shr", "max", "min")
        for sign in "su"
    },
    "floordivs": "floordivsi",
}
_DIVISIONS = ("divsi", "divui", "ceildivsi", "ceildivui", "floordivsi")

# The associative op that has the same neutral right operand.
_NEUTRAL_AS = {
    **{stem: stem for stem in ("xori", "andi", "ori", "maxsi", "maxui", "minsi", "minui")},
    **dict.fromkeys(("addi", "subi", "shli", "shrsi", "shrui"), "addi"),
    **dict.fromkeys(("muli", *_DIVISIONS), "muli"),
}
# Pairs in which the neutral element of the second, as an operand of the first, is its result.
_DUALS = {"andi": "ori", "maxui": "minui", "maxsi": "minsi"}
_ABSORBING_AS = {"muli": "addi", **_DUALS, **{second: first for first, second in _DUALS.items()}}
_IDEMPOTENT = ("andi", "ori", "maxsi", "maxui", "minsi", "minui")
_EXTREMES = ("arith.maximumf", "arith.minimumf", "arith.maxnumf", "arith.minnumf")
_SWAPPED = {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}
_NEGATED = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}


def _named(*stems: str) -> list[str]:
    in_index = [f"index.{name}" for name, stem in _INDEX_OPS.items() if stem in stems]
    return [*(f"arith.{stem}" for stem in stems), *in_index]


def _stem(op: Operation) -> str:
    name = op.name.partition(".")[2]
    return _INDEX_OPS.get(name, name)


def _is_neutral(value: Value, stem: str) -> bool:
    return has_bits(value, int(neutral(stem, value.type)))


@RULES.on(*_named(*_NEUTRAL_AS))
def _special_right_operand(rewriter: Rewriter, op: Operation) -> Outcome:
    (left, right), stem = op.operands, _stem(op)
    if _is_neutral(right, _NEUTRAL_AS[stem]):
        return left
    return right if stem in _ABSORBING_AS and _is_neutral(right, _ABSORBING_AS[stem]) else None


@RULES.on(*_named(*_IDEMPOTENT, "subi", "xori"))
def _equal_operands(rewriter: Rewriter, op: Operation) -> Outcome:
    left, right = op.operands
    if left is not right:
        return None
    return left if _stem(op) in _IDEMPOTENT else filled(rewriter, 0, left.type)


@RULES.on(*_named("remsi", "remui"))
def _remainder_by_one(rewriter: Rewriter, op: Operation) -> Outcome:
    return filled(rewriter, 0, op.result.type) if has_bits(op.operands[1], 1) else None


@RULES.on("arith.addi", "arith.subi", "arith.xori")
def _undone(rewriter: Rewriter, op: Operation) -> Outcome:
    """`(a - b) + b`, `(a + b) - b` and `(a ^ b) ^ b` are `a`."""
    inverse = {"arith.addi": "arith.subi", "arith.subi": "arith.addi"}.get(op.name, op.name)
    orders = [op.operands] if op.name == "arith.subi" else [op.operands, op.operands[::-1]]
    for left, right in orders:
        if inner := left.defined_by(inverse):
            if inner.operands[1] is right:
                return inner.operands[0]
            if inner.operands[0] is right and inverse != "arith.subi":
                return inner.operands[1]
    return None


def _offset_form(op: Operation) -> tuple[int, Value, int] | None:
    """An addition or subtraction with one constant, as `sign * value + offset`."""
    left, right = op.operands
    sign = 1 if op.name == "arith.addi" else -1
    if (number := uniform_int(right)) is not None:
        return 1, left, sign * number
    return None if (number := uniform_int(left)) is None else (sign, right, number)


@RULES.on("arith.addi", "arith.subi")
def _two_offsets(rewriter: Rewriter, op: Operation) -> Outcome:
    """`(x + 1) + 2` is `x + 3`, and likewise with subtractions."""
    outer = _offset_form(op)
    producer = outer and outer[1].defined_by("arith.addi", "arith.subi")
    inner = _offset_form(producer) if producer else None
    if outer is None or inner is None or inner[1] is op.result:
        return None
    offset = filled(rewriter, outer[0] * inner[2] + outer[2], op.result.type)
    if outer[0] == inner[0]:
        return rewriter.value("arith.addi", [inner[1], offset])
    return rewriter.value("arith.subi", [offset, inner[1]])


@RULES.on_pair("arith.muli", "arith.andi", "arith.ori")
def _two_constants(rewriter: Rewriter, op: Operation, inner: Operation) -> Outcome:
    """`(x * 2) * 3` is `x * 6`."""
    first, second = uniform_int(inner.operands[1]), uniform_int(op.operands[1])
    if inner is op or first is None or second is None:
        return None
    both = {"muli": first * second, "andi": first & second, "ori": first | second}[_stem(op)]
    return rewriter.value(op.name, [inner.operands[0], filled(rewriter, both, op.result.type)])


def _changed_relation(predicate: str, table: dict[str, str]) -> str:
    return predicate[:-2] + table[predicate[-2:]]


@RULES.on("arith.cmpi", "index.cmp")
def _comparison(rewriter: Rewriter, op: Operation) -> Outcome:
    (left, right), key = op.operands, "predicate" if op.name == "arith.cmpi" else "pred"
    predicate = op.props[key]
    if left is right:
        return filled(rewriter, int(predicate[-2:] in ("eq", "le", "ge")), op.result.type)
    if uniform_int(left) is not None and uniform_int(right) is None:
        swapped = {key: _changed_relation(predicate, _SWAPPED)}
        return rewriter.update(op, {"lhs": [right], "rhs": [left]}, **swapped)
    if predicate in ("eq", "ne") and left.type.element is I1:
        return left if has_bits(right, predicate == "eq") else None
    widened = left.defined_by(*INTEGER_EXTENSIONS)
    if widened and predicate == "ne" and widened.operands[0].type.element is I1:
        return widened.operands[0] if has_bits(right, 0) else None
    return None


@RULES.on_pair("arith.xori", producer="arith.cmpi")
def _negated_comparison(rewriter: Rewriter, op: Operation, comparison: Operation) -> Outcome:
    if not has_bits(op.operands[1], 1):
        return None
    predicate = _changed_relation(comparison.props["predicate"], _NEGATED)
    return rewriter.value("arith.cmpi", comparison.operands, predicate=predicate)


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
    truth = mask_truth(condition)
    if chosen is other or truth or other.defined_by("ub.poison"):
        return chosen
    if truth is False or chosen.defined_by("ub.poison"):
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


@RULES.on(*INTEGER_EXTENSIONS, "arith.trunci")
def _integer_conversions(rewriter: Rewriter, op: Operation) -> Outcome:
    inner = op.operands[0].defined_by(*INTEGER_EXTENSIONS, op.name)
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
