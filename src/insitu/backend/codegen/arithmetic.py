"""Rules for the arith and index dialects. Each works on one row at a time."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from ...dialects.arith import uniform
from ...ir import FloatAttr, IndexType, Operation, Value, bit_width
from .combine import beats, combine, float_binary
from .function import RULES, Function, rule
from .lanes import by_segments, lane, splat
from .narrow import narrow, widen
from .predicates import lane_by_lane, where_live
from .values import Held, Reg, Scalable, Unsupported, element_of

RowRule = Callable[..., Reg]  # (fn, op, one row of each operand)

WIDEST_IN_HARDWARE = 64  # Wider integers would need the compiler's support library.


def elementwise(name: str, row_rule: RowRule) -> None:
    def translate(fn: Function, op: Operation) -> Held:
        # A broadcast repeats its rows, and what follows from them need not be computed again.
        done: dict[tuple[Reg, ...], Reg] = {}
        operands = list(zip(*map(fn.rows, op.operands)))
        for rows in operands:
            if rows not in done:
                done[rows] = by_segments(fn, partial(row_rule, fn, op), *rows)
        return [done[rows] for rows in operands]

    RULES[name] = translate


def on_floats(name: str, row_rule: RowRule) -> None:
    """An elementwise op whose rule sees only `float` and `double`."""

    def widened(fn: Function, op: Operation, *rows: Reg) -> Reg:
        wide = [widen(fn, row, value.type.element) for row, value in zip(rows, op.operands)]
        return narrow(fn, row_rule(fn, op, *wide), op.result.type.element)

    elementwise(name, widened)


def _instruction(opcode: str, fn: Function, op: Operation, left: Reg, right: Reg) -> Reg:
    flags = " ".join(sorted({"nsw", "nuw"} & set(op.props.get("overflowFlags") or ())))
    return fn.binary(f"{opcode} {flags}".rstrip(), left, right)


def _combining(kind: str, fn: Function, op: Operation, left: Reg, right: Reg) -> Reg:
    return combine(fn, kind, op.result.type.element, left, right)


def _float_instruction(opcode: str, fn: Function, op: Operation, left: Reg, right: Reg) -> Reg:
    return float_binary(fn, opcode, left, right, op.result.type.element)


def _remainder(fn: Function, op: Operation, left: Reg, right: Reg) -> Reg:
    if isinstance(left.lanes, Scalable):
        return lane_by_lane(fn, partial(fn.binary, "frem"), left, right)
    return fn.binary("frem", left, right)


def _shift(opcode: str, fn: Function, op: Operation, value: Reg, amount: Reg) -> Reg:
    shifted = fn.binary(opcode, value, amount)
    if amount.known is not None and 0 <= amount.known < value.bits:
        return shifted
    return fn.freeze(shifted)


def _divide(how: str, signed: bool, fn: Function, op: Operation, left: Reg, right: Reg) -> Reg:
    """Division never traps: by zero it is an error, and the one signed overflow wraps around."""
    if left.bits > WIDEST_IN_HARDWARE:
        raise Unsupported(f"dividing integers of more than {WIDEST_IN_HARDWARE} bits")
    divisor, prefix = right, "s" if signed else "u"
    if right.known in (None, 0, -1) or left.bits == 1:
        divisor = right = where_live(fn, right, right.like(1))
        fn.check(fn.every_lane(fn.compare("ne", right, 0)), "integer division by zero")
        if signed and left.bits > 1:
            least = fn.compare("eq", left, 1 << (left.bits - 1))
            divisor = fn.select(fn.both(least, fn.compare("eq", right, -1)), right.like(1), right)
    if left.bits == 1:
        return left.like(0) if how == "rem" else left
    if how == "rem":
        return fn.binary(f"{prefix}rem", left, divisor)
    quotient = fn.binary(f"{prefix}div", left, divisor)
    if how == "div":
        return quotient
    adjust = fn.compare("ne", fn.binary("mul", quotient, divisor), left)
    if signed:
        signs = fn.binary("xor", left, divisor)
        adjust = fn.both(adjust, fn.compare("sge" if how == "ceildiv" else "slt", signs, 0))
    step = fn.cast("zext", adjust, left.element)
    return fn.binary("add" if how == "ceildiv" else "sub", quotient, step)


def _float_constant(value: Value) -> float | None:
    op = value.op
    attribute = uniform(op.operands[0] if op and op.name == "vector.broadcast" else value)
    return attribute.value if isinstance(attribute, FloatAttr) else None


def _extremum(kind: str, fn: Function, op: Operation, *rows: Reg) -> Reg:
    """Against a constant, as in a ReLU, one comparison does: a NaN fails it and is kept."""
    type = op.result.type.element
    for position, operand in enumerate(op.operands):
        number = _float_constant(operand)
        if number is not None and not math.isnan(number):
            bound, other = rows[position], rows[1 - position]
            wide = widen(fn, bound, type), widen(fn, other, type)
            wins = beats(fn, kind == "maximumf", number, *wide)
            return fn.select(wins, bound, other)
    return combine(fn, kind, type, *rows)


def _resize(signed: bool, fn: Function, op: Operation, row: Reg) -> Reg:
    return fn.resize(row, bit_width(op.result.type.element), signed)


def _extend(signed: bool, fn: Function, op: Operation, row: Reg) -> Reg:
    """Deferred, since a dot instruction takes the narrow lanes."""
    make = partial(_resize, signed, fn, op, row)
    element = element_of(op.result.type)
    if fn.target.has("v") and row.origins and len(set(row.origins)) == 1:
        # A widening multiply-add takes the scalar.
        return splat(fn, fn.resize(lane(fn, row, 0), int(element[1:]), signed), row.lanes)
    wide = fn.deferred(fn.reserve(), element, row.lanes, make) if row.lanes else make()
    wide.extension = row, signed
    return wide


def _index_cast(signed: bool, fn: Function, op: Operation, row: Reg) -> Reg:
    """The passes before have taken an index to hold any 64-bit number, so none may be cut short."""
    result = _resize(signed, fn, op, row)
    is_narrow = isinstance(op.result.type.element, IndexType) and result.bits < 64
    if is_narrow and row.bits + (not signed) > result.bits:
        fits = fn.compare("eq", fn.resize(result, 64, True), fn.resize(row, 64, signed))
        fn.check(fn.every_lane(fits), f"the value does not fit an index of {result.bits} bits")
    return result


def _and(fn: Function, op: Operation, left: Reg, right: Reg) -> Reg:
    return fn.both(left, right) if left.active and right.active else fn.binary("and", left, right)


def _compare(fn: Function, op: Operation, left: Reg, right: Reg) -> Reg:
    return fn.compare(op.props["pred" if op.name == "index.cmp" else "predicate"], left, right)


@rule("arith.select")
def _select(fn: Function, op: Operation) -> None:
    conditions, yes, no = (fn.flatten([operand]) for operand in op.operands)
    conditions = conditions * (len(yes) // len(conditions))
    fn.bind(op.results, list(map(fn.select, conditions, yes, no)))


@rule("arith.addui_extended")
def _add_with_carry(fn: Function, op: Operation) -> None:
    left, right = map(fn.rows, op.operands)
    sums = [fn.binary("add", a, b) for a, b in zip(left, right)]
    fn.bind(op.results, sums + [fn.compare("ult", total, a) for total, a in zip(sums, left)])


@rule("arith.mulsi_extended", "arith.mului_extended")
def _multiply_wide(fn: Function, op: Operation) -> None:
    bits, signed = bit_width(op.operands[0].type.element), op.name == "arith.mulsi_extended"
    if bits > 32 and isinstance(fn.scalar(op.operands[0]).lanes, Scalable):

        def high(*pair: Reg) -> Reg:
            product = fn.binary("mul", *(fn.resize(reg, 2 * bits, signed) for reg in pair))
            return fn.resize(fn.binary("lshr", product, bits), bits, signed)

        pairs = list(zip(*map(fn.rows, op.operands)))
        lows = [fn.binary("mul", *pair) for pair in pairs]
        fn.bind(op.results, lows + [lane_by_lane(fn, high, *pair) for pair in pairs])
        return
    left, right = ([fn.resize(r, 2 * bits, signed) for r in fn.rows(v)] for v in op.operands)
    products = [fn.binary("mul", a, b) for a, b in zip(left, right)]
    halves = products + [fn.binary("lshr", product, bits) for product in products]
    fn.bind(op.results, [fn.resize(half, bits, signed) for half in halves])


@rule("index.sizeof")
def _sizeof(fn: Function, op: Operation) -> Held:
    return [fn.as_reg(fn.index_bits)]


# By the name in the index dialect. That in arith has an `i` at its end.
_ON_INTEGERS: dict[str, RowRule] = {
    **{name: partial(_instruction, name) for name in ("add", "sub", "mul", "or", "xor")},
    **{name: partial(_combining, f"{name}i") for name in ("maxs", "maxu", "mins", "minu")},
    **{f"{how}s": partial(_divide, how, True) for how in ("div", "rem", "ceildiv", "floordiv")},
    **{f"{how}u": partial(_divide, how, False) for how in ("div", "rem", "ceildiv")},
    "and": _and,
    "shl": partial(_shift, "shl"),
    "shrs": partial(_shift, "ashr"),
    "shru": partial(_shift, "lshr"),
    "cmp": _compare,
}
_ON_BITS: dict[str, RowRule] = {
    "extsi": partial(_extend, True),
    "extui": partial(_extend, False),
    "trunci": partial(_resize, False),
    "bitcast": lambda fn, op, row: fn.cast("bitcast", row, element_of(op.result.type)),
    "maximumf": partial(_extremum, "maximumf"),
    "minimumf": partial(_extremum, "minimumf"),
    "maxnumf": partial(_combining, "maxnumf"),
    "minnumf": partial(_combining, "minnumf"),
}
_ON_FLOATS: dict[str, RowRule] = {
    "addf": partial(_float_instruction, "fadd"),
    "subf": partial(_float_instruction, "fsub"),
    "mulf": partial(_float_instruction, "fmul"),
    "divf": partial(_instruction, "fdiv"),
    "remf": _remainder,
    "negf": lambda fn, op, row: fn.emit(row.element, row.lanes, f"fneg {row}"),
    "cmpf": _compare,
}

for _name, _rule in _ON_INTEGERS.items():
    elementwise(f"arith.{_name}i", _rule)
    elementwise(f"index.{_name}", _rule)
for _name in ("arith.index_cast", "index.casts", "arith.index_castui", "index.castu"):
    elementwise(_name, partial(_index_cast, _name.endswith(("cast", "casts"))))
for _name, _rule in _ON_BITS.items():
    elementwise(f"arith.{_name}", _rule)
for _name, _rule in _ON_FLOATS.items():
    on_floats(f"arith.{_name}", _rule)
