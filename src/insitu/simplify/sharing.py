"""Finds fragments of code that are equal but for their inputs, and lets them call one function.

    scf.for ... { %y = %x * 0.5 ... %a ... %b }        func.call @kernel(%a, %b, 0.5)
    scf.for ... { %y = %x * 0.7 ... %b ... %c }   =>   func.call @kernel(%b, %c, 0.7)

Two fragments are equal if their keys are. A key spells out every op with its types and properties,
and names values by the order in which they appear. Users choose the fragments, and in a `Policy`
what counts as an input.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import count, repeat
from typing import NamedTuple

from ..dialects import arith
from ..ir import Block, Builder, FloatAttr, IntegerAttr, Operation, Value, VectorType
from ..ir.core import Use
from .outlining import outline_ops

_LITERALS = ("arith.constant", "vector.broadcast")
_MOST_REPEATED = 64  # Ops from outside, beyond one for each of the fragment's. It bounds the work.


class Policy(NamedTuple):
    # Whether the op of a value from outside is copied into the function. Otherwise it is passed.
    repeats: Callable[[Value], bool]
    # Whether an op's operand, a scalar or a vector of one number, is as quick if it is passed.
    may_vary: Callable[[Operation, Value], bool]
    # Whether an op may report its place, which then has to be the same.
    may_fail: Callable[[Operation], bool]


class Fragment(NamedTuple):
    """Ops of one block, between which there stand only ops that would be repeated."""

    ops: Sequence[Operation]
    key: Hashable
    inside: list[Operation]  # Those and all within them, except constants.
    inputs: list[Value]
    outputs: list[Value]
    numbers: list[Use]  # Of constants that the key leaves out.
    repeated: list[Operation]  # Operands first.


class _TooMuchRepeated(Exception):
    pass


def fragment_of(ops: Sequence[Operation], policy: Policy) -> Fragment | None:
    members = dict.fromkeys(inner for op in ops for inner in op.walk())
    inside = [op for op in members if not _is_literal(op)]
    names: dict[Value | Block, int] = {}
    words: list[Hashable] = []
    inputs: list[Value] = []
    numbers: list[Use] = []
    repeated: list[Operation] = []

    def spell(ops: list[Operation], operand: Callable[[Operation, int, Value], Hashable]) -> None:
        for op in ops:
            for value in op.results:
                names[value] = len(names)
            for region in op.regions:
                for block in region.blocks:
                    names[block] = len(names)
                    for value in block.args:
                        names[value] = len(names)
        for op in ops:
            words.append(_spelled(op, map(operand, repeat(op), count(), op.operands)))
            if op.regions or op.successors:
                words.append(_structure(op, names))
            if op.loc and policy.may_fail(op):
                words.append((op.loc.source, op.loc.offset))

    def name(value: Value, depth: int) -> Hashable:
        if value not in names:
            # Equal constants may be one op or several, and stand inside or outside.
            if (
                value.op
                and _is_literal(value.op)
                and (value.op in members or policy.repeats(value))
            ):
                return value.type, _number(value) or arith.constant_attr(value)
            if (blank := value.defined_by("tensor.empty")) and policy.repeats(value):
                return _spelled(blank, [name(size, depth + 1) for size in blank.operands])
            if value.op and policy.repeats(value):
                if depth > _MOST_REPEATED or len(repeated) > _MOST_REPEATED + len(inside):
                    raise _TooMuchRepeated
                spell(value.op.walk(), lambda op, position, used: name(used, depth + 1))
                repeated.append(value.op)
            else:
                words.append(value.type)
                inputs.append(value)
                names[value] = len(names)
        return names[value]

    def operand(op: Operation, position: int, value: Value) -> Hashable:
        if (
            value.op
            and value.op.name in _LITERALS
            and _number(value)
            and policy.may_vary(op, value)
        ):
            numbers.append((op, position))
            return None
        return names[value] if value in names else name(value, 0)

    try:
        spell(inside, operand)
    except _TooMuchRepeated:
        return None
    results = (value for op in ops for value in op.results)
    outputs = [value for value in results if any(user not in members for user, _ in value.uses)]
    key = (*words, *(name(value, 0) for value in outputs))
    return Fragment(ops, key, inside, inputs, outputs, numbers, repeated)


def _spelled(op: Operation, operands: Iterable[Hashable]) -> Hashable:
    return (
        op.name,
        (*operands,),
        op.segments,
        (*[value.type for value in op.results],),
        (*op.props.items(),),
        frozenset(op.attrs.items()) if op.attrs else None,
    )


def _structure(op: Operation, names: dict[Value | Block, int]) -> Hashable:
    regions = (tuple(map(_heading, region.blocks)) for region in op.regions)
    return *regions, tuple(names[block] for block in op.successors)


def _heading(block: Block) -> Hashable:
    return sum(not _is_literal(op) for op in block.ops), *(arg.type for arg in block.args)


def _is_literal(op: Operation) -> bool:
    return op.name in _LITERALS and (not op.operands or _number(op.result) is not None)


def _number(value: Value) -> IntegerAttr | FloatAttr | None:
    if (op := value.op) is None or op.name not in _LITERALS:
        return None
    if value.type is not value.type.element and not isinstance(value.type, VectorType):
        return None
    return arith.uniform(op.operands[0] if op.operands else value)


def equal_fragments(fragments: Iterable[Fragment | None]) -> list[list[Fragment]]:
    groups: dict[Hashable, list[Fragment]] = {}
    for fragment in filter(None, fragments):
        groups.setdefault(fragment.key, []).append(fragment)
    return list(groups.values())


def share(
    group: Sequence[Fragment], host: Operation, name: str, policy: Policy
) -> tuple[Operation, list[Operation]]:
    """A function in front of `host`, and for each fragment the call that replaces it."""
    first, arguments = group[0], [list(fragment.inputs) for fragment in group]
    passed = _pass_numbers(group, arguments)

    def repeats(value: Value) -> bool:
        return value not in passed and policy.repeats(value)

    function, call = outline_ops(first.ops, first.outputs, host, name, repeats)
    function.props["sym_visibility"] = "private"
    order = {value: position for position, value in enumerate(arguments[0])}
    calls, positions = [call], [order[value] for value in call.operands]
    # One fragment's output may be the input of another.
    replaced = dict(zip(first.outputs, call.results))
    for fragment, given in zip(group[1:], arguments[1:]):
        mapping = {v: replaced.get(given[at], given[at]) for v, at in zip(call.operands, positions)}
        calls.append(Builder.before(fragment.ops[0]).insert(call.clone(mapping)))
        calls[-1].loc = fragment.ops[0].loc
        for value, result in zip(fragment.outputs, calls[-1].results):
            value.replace_uses(result)
            replaced[value] = result
        for op in reversed(fragment.ops):
            op.erase()
    for op in (op for fragment in group for op in reversed(fragment.repeated)):
        if op.parent and not any(value.uses for value in op.results):
            op.erase()
    return function, calls


def _pass_numbers(group: Sequence[Fragment], arguments: Sequence[list[Value]]) -> set[Value]:
    """Add the numbers that differ to the `arguments`. The first fragment reads the returned."""
    builders = [Builder.before(fragment.ops[0]) for fragment in group]
    columns: dict[Hashable, Value] = {}
    for uses in zip(*(fragment.numbers for fragment in group)):
        column = tuple(filter(None, (_number(op.operands[position]) for op, position in uses)))
        if len(set(column)) == 1:
            continue
        if column not in columns:
            for builder, given, number in zip(builders, arguments, column, strict=True):
                given.append(arith.constant(builder, number))
            columns[column] = arguments[0][-1]
        (op, position), value = uses[0], columns[column]
        if (type := op.operands[position].type) is not value.type:
            value = builders[0].value("vector.broadcast", [value], type)
        op.set_operand(position, value)
    return set(columns.values())
