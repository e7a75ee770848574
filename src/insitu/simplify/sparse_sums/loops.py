"""Finds the sums in each loop, and keeps the signs of zeros right.

Adding +0.0 turns -0.0 into +0.0, so it may be left out only if the tensor is clean: free of -0.0.
A sum is -0.0 only if both terms are, so a tensor that is clean usually stays so. Where it may not
start clean, the loop carries a flag, and adds the zeros until it is. That mostly takes one trip.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from ... import ir
from ...dialects import arith, linalg, scf, tensor
from ...ir import RESHAPE, AffineMap, Block, Builder, Operation, Value
from ...ir.loops import carried_by
from .terms import Adder, add, elementwise, is_negative_zero, summands, uniform_number

_MOST_ROUNDS = 4  # Of giving up carried tensors that do not stay clean.


class _Use(NamedTuple):
    """An op that is cheaper if `dense` is clean: a sum, or an inner loop that has a flag."""

    op: Operation
    dense: Value
    sparse: Value | None
    carried: Value  # The argument of the loop of which `dense` is an update.


_Flagged = dict[Operation, list[Value]]  # For a loop, the arguments that its flag speaks of.


def add_in_slices(module: Operation, strict_fp: bool = False) -> bool:
    changed, flagged = False, _Flagged()
    for loop in reversed([op for op in module.walk() if op.name == "scf.for"]):
        origins = {x: x for x in loop.body.args if _holds_numbers(x.type)}
        adder = Adder(may_reorder=not strict_fp)
        if origins and (uses := _staying_clean(loop, _uses(loop.body, origins, adder, flagged))):
            _rewrite(loop, uses, adder, flagged)
            changed = True
    return changed


def _holds_numbers(type: ir.Type) -> bool:
    is_number = isinstance(type.element, ir.FloatType | ir.IntegerType)
    return is_number and isinstance(type, ir.TensorType)


def _uses(block: Block, origins: dict[Value, Value], adder: Adder, flagged: _Flagged) -> list[_Use]:
    """`origins` grows by the updates of the carried tensors."""
    found = []
    for op in block.ops:
        if op.name == "scf.if":
            for inner in (inner for region in op.regions for inner in region.blocks):
                found += _uses(inner, origins, adder, flagged)
                ends = zip(op.results, inner.terminator.operands)
                origins |= {result: origins[x] for result, x in ends if x in origins}
        elif op.name == "scf.for":
            origins |= {result: origins[x] for x, _, _, result in carried_by(op) if x in origins}
            starts = [x for x, argument, _, _ in carried_by(op) if argument in flagged.get(op, ())]
            found += [_Use(op, x, None, origins[x]) for x in starts if x in origins]
        elif op.has(ir.INSERTION) and op.operands[1] in origins:
            origins[op.result] = origins[op.operands[1]]
        elif len(op.results) == 1 and (pair := summands(op.result)):
            for dense, sparse in (pair, pair[::-1]):
                if dense in origins and adder.is_sparse(sparse):
                    origins[op.result] = origins[dense]
                    found.append(_Use(op, dense, sparse, origins[dense]))
                    break
    return found


def _is_clean(value: Value, clean: set[Value]) -> bool:
    if value in clean or not isinstance(value.type.element, ir.FloatType):
        return True
    number = uniform_number(value)
    return number is not None and not is_negative_zero(number)


def _find_clean(block: Block, clean: set[Value]) -> None:
    """Add the block's values that are clean if those given are."""

    def are_clean(values: Iterable[Value]) -> bool:
        return all(_is_clean(value, clean) for value in values)

    for op in block.ops:
        if op.name == "scf.if":
            blocks = [inner for region in op.regions for inner in region.blocks]
            for inner in blocks:
                _find_clean(inner, clean)
            ends = zip(op.results, *(inner.terminator.operands for inner in blocks))
            clean.update(result for result, *yielded in ends if are_clean(yielded))
        elif op.name == "scf.for":
            kept = [
                (argument, yielded, result)
                for init, argument, yielded, result in carried_by(op)
                if isinstance(init.type, ir.TensorType) and are_clean([init])
            ]
            inside = {argument for argument, _, _ in kept}
            _find_clean(op.body, inside)
            if all(_is_clean(yielded, inside) for _, yielded, _ in kept):
                clean.update(result for _, _, result in kept)
        elif len(op.results) == 1:
            if pair := elementwise(op.result, "arith.addf"):
                holds = any(_is_clean(value, clean) for value in pair)
            elif choice := elementwise(op.result, "arith.select"):
                holds = are_clean(choice[1:])
            elif op.has(ir.INSERTION):
                holds = are_clean(op.operands[:2])
            else:
                moves = op.has(RESHAPE) or op.name in ("tensor.extract", "tensor.extract_slice")
                holds = moves and are_clean(op.operands[:1])
            if holds:
                clean.add(op.result)


def _staying_clean(loop: Operation, uses: list[_Use]) -> list[_Use]:
    """Those that see and leave clean tensors in each trip that starts with such."""
    yielded = {argument: value for _, argument, value, _ in carried_by(loop)}
    for _ in range(_MOST_ROUNDS if uses else 0):
        _find_clean(loop.body, clean := {use.carried for use in uses})
        kept = [x for x in uses if all(_is_clean(v, clean) for v in (x.dense, yielded[x.carried]))]
        if len(kept) == len(uses):
            return kept
        uses = kept
    return []


def _rewrite(loop: Operation, uses: list[_Use], adder: Adder, flagged: _Flagged) -> None:
    carried, flag = {use.carried for use in uses}, None
    starts = {argument: x for x, argument, _, _ in carried_by(loop) if argument in carried}
    if not all(_is_clean(start, set()) for start in starts.values()):
        # One flag serves all, since one tensor's zeros may pass to another.
        flag = _carry_flag(loop, carried)
        flagged[loop] = [x for x, start in starts.items() if not _is_clean(start, set())]
    for inner, count in Counter(use.op for use in uses if use.sparse is None).items():
        if count == len(flagged[inner]):
            start = flag or arith.constant(Builder.before(inner), 0, ir.I1)
            inner.set_operand(len(inner.operands) - 1, start)
    replaced: dict[Value, Value] = {}
    for op, dense, sparse, _ in uses:
        if sparse is not None:
            is_float = isinstance(dense.type.element, ir.FloatType)
            adder.add_zero = partial(_add_zero, flag) if flag and is_float else None
            replaced[op.result] = adder.plus(Builder.before(op), replaced.get(dense, dense), sparse)
            op.result.replace_uses(replaced[op.result])


def _carry_flag(loop: Operation, carried: set[Value]) -> Value:
    """Whether the trip may start with a -0.0 in one of these tensors."""
    end = loop.body.terminator
    tensors = [yielded for _, argument, yielded, _ in carried_by(loop) if argument in carried]
    loop.set_operands([*loop.operands, arith.constant(Builder.before(loop), 1, ir.I1)])
    loop.add_result(ir.I1)
    flag, builder = loop.body.add_arg(ir.I1), Builder.before(end)
    check = scf.build_if(builder, flag, [ir.I1], with_else=True)
    taken, skipped = (builder.inside(region.blocks[0]) for region in check.regions)
    found = arith.constant(taken, 0, ir.I1)
    for value in tensors:
        if isinstance(value.type.element, ir.FloatType):
            found = taken.value("arith.ori", [found, _has_negative_zero(taken, value)])
    taken.op("scf.yield", [[found]])
    skipped.op("scf.yield", [[flag]])
    end.set_operands([*end.operands, check.result])
    return flag


def _has_negative_zero(builder: Builder, value: Value) -> Value:
    """As a signed integer, -0.0 is the least."""
    rank, bits = value.type.rank, ir.IntegerType(ir.bit_width(value.type.element))

    def least(inner: Builder, elements: list[Value]) -> list[Value]:
        number = inner.value("arith.bitcast", elements[:1], bits)
        return [inner.value("arith.minsi", [elements[1], number])]

    start = linalg.fill(builder, arith.constant(builder, 0, bits), tensor.empty(builder, [], bits))
    maps = [AffineMap.identity(rank), AffineMap(rank, 0, ())]
    found = linalg.build_generic(builder, [value], start.results, maps, ["reduction"] * rank, least)
    lowest = arith.constant(builder, -(1 << bits.width - 1), bits)
    return arith.compare(
        builder, "eq", builder.value("tensor.extract", [found.result, []], bits), lowest
    )


def _add_zero(flag: Value, builder: Builder, value: Value) -> Value:
    op = scf.build_if(builder, flag, [value.type], with_else=True)
    taken, skipped = (builder.inside(region.blocks[0]) for region in op.regions)
    taken.op("scf.yield", [[add(taken, value, arith.constant(taken, 0, value.type.element))]])
    skipped.op("scf.yield", [[value]])
    return op.result
