"""Structured ops on planes.

Results that share no arithmetic get an op each, which the schedule treats as it does any other.
A complex contraction becomes four real ones:

    re += a.re * b.re;  re += -a.im * b.im;  im += a.re * b.im;  im += a.im * b.re
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ...dialects import linalg
from ...ir import Builder, Operation, Value
from ...ir.bodies import copy_body
from ...schedule.nest import Nest, body_ops, has_simple_body, plain_axes
from ..stablehlo.scalars import Scalar
from .types import is_split

if TYPE_CHECKING:
    from .planes import Splitting

# It gets the old body's values as they are in the new one, and the elements of the new outputs.
_Body = Callable[[Builder, dict[Value, Value], list[Value]], Sequence[Value]]


def split_structured(builder: Builder, op: Operation, splitting: Splitting) -> list[Value]:
    """Returns the planes of its results."""
    nest, planes = Nest(op), splitting.planes
    if op.name == "linalg.fill" and op.operands[0].type is op.operands[1].type.element:
        return [linalg.fill(builder, *pair).result for pair in zip(*map(planes, op.operands))]
    if splitting.reorders and op.results and (product := contracted_product(nest)):
        return _contract(builder, nest, product, splitting)

    def body(inner: Builder, mapping: dict[Value, Value], elements: list[Value]) -> list[Value]:
        mapping |= _joined(inner, op.body.args[nest.input_count :], elements)
        yielded = (Scalar(inner, value) for value in copy_body(inner, op.body, mapping))
        return [part.value for x in yielded for part in (x.parts if is_split(x.type) else [x])]

    return _build(builder, nest, [planes(value) for value in nest.outputs], body, splitting)


def _joined(
    builder: Builder, old: Sequence[Value], elements: Sequence[Value]
) -> dict[Value, Value]:
    """The old arguments of a body, from the elements of the planes."""
    new = iter(elements)
    return {
        value: builder.value("complex.create", [next(new), next(new)], value.type)
        if is_split(value.type)
        else next(new)
        for value in old
    }


def _build(
    builder: Builder,
    nest: Nest,
    outputs: Sequence[Sequence[Value]],
    body: _Body,
    splitting: Splitting,
) -> list[Value]:
    """An op with the loops of `nest`, that reads the planes of its inputs."""
    groups = [*map(splitting.planes, nest.inputs), *outputs]
    maps = [map for map, group in zip(nest.maps, groups) for _ in group]
    operands, count = [value for group in groups for value in group], sum(map(len, outputs))

    def on_planes(inner: Builder, elements: list[Value]) -> Sequence[Value]:
        old = nest.op.body.args[: nest.input_count]
        return body(inner, _joined(inner, old, elements), elements[-count:])

    op = linalg.build_generic(
        builder, operands[:-count], operands[-count:], maps, nest.iterators, on_planes
    )
    splitting.split_inside(op)
    return _separate(builder, Nest(op)) if op.results and has_simple_body(op) else op.results


def contracted_product(nest: Nest) -> Operation | None:
    """The product, if the op sums products of elements that it reads many times."""
    op = nest.op
    if len(nest.outputs) != 1 or not nest.reductions or not has_simple_body(op):
        return None
    total, addition = op.body.args[-1], op.body.terminator.operands[0].defined_by("complex.add")
    if addition is None or list(total.uses) not in ([(addition, 0)], [(addition, 1)]):
        return None
    if any(map(nest.visits_once, nest.maps[: nest.input_count])):
        return None
    return addition.operands[addition.operands[0] is total].defined_by("complex.mul")


def _contract(
    builder: Builder, nest: Nest, product: Operation, splitting: Splitting
) -> list[Value]:
    def add_term(total: Value, left: int, right: int) -> Value:
        def body(inner: Builder, mapping: dict[Value, Value], elements: list[Value]) -> list[Value]:
            for op in body_ops(nest.op):
                if op.is_before(product):
                    inner.insert(op.clone(mapping))
            a, b = (Scalar(inner, mapping.get(value, value)).parts for value in product.operands)
            factor = -a[left] if left and right else a[left]
            return [(Scalar(inner, elements[0]) + factor * b[right]).value]

        return _build(builder, nest, [[total]], body, splitting)[0]

    totals = enumerate(splitting.planes(nest.outputs[0]))
    return [add_term(add_term(total, 0, plane), 1, 1 - plane) for plane, total in totals]


def _needs(op: Operation, value: Value) -> set[Value]:
    """The values of the body that go into one of them."""
    found, pending = set(), [value]
    while pending:
        if (value := pending.pop()) not in found and value.block is op.body:
            found.add(value)
            pending += value.op.operands if value.op else ()
    return found


def _separate(builder: Builder, nest: Nest) -> list[Value]:
    """One op for each group of results that need each other, with only what those need."""
    op = nest.op
    totals = op.body.args[nest.input_count :]
    groups: list[tuple[list[int], set[Value]]] = []
    for position, yielded in enumerate(op.body.terminator.operands):
        members, needs = [position], _needs(op, yielded) | {totals[position]}
        for other in list(groups):
            if any(v in totals or (v.op and v.op.operands) for v in needs & other[1]):
                groups.remove(other)
                members, needs = other[0] + members, needs | other[1]
        groups.append((members, needs))
    results: dict[int, Value] = {}
    for members, needs in groups:
        results.update(zip(members, _part(builder, nest, members, needs).results))
    op.erase()
    return [results[position] for position in sorted(results)]


def _part(builder: Builder, nest: Nest, members: list[int], needs: set[Value]) -> Operation:
    old, written = nest.op.body, [nest.input_count + member for member in members]
    read = [position for position in range(nest.input_count) if old.args[position] in needs]
    bounded = {loop for position in (*read, *written) for loop in plain_axes(nest.maps[position])}
    for position, map in enumerate(nest.maps):  # An operand may be there only for its sizes.
        if not bounded.issuperset(plain_axes(map)):
            read.append(position)
            bounded.update(plain_axes(map))

    def body(inner: Builder, elements: list[Value]) -> list[Value]:
        mapping = {old.args[position]: x for position, x in zip((*read, *written), elements)}
        for op in body_ops(nest.op):
            if not needs.isdisjoint(op.results):
                inner.insert(op.clone(mapping))
        yielded = (old.terminator.operands[member] for member in members)
        return [mapping.get(value, value) for value in yielded]

    inputs, outputs = ([nest.op.operands[p] for p in side] for side in (read, written))
    maps = [nest.maps[position] for position in (*read, *written)]
    return linalg.build_generic(builder, inputs, outputs, maps, nest.iterators, body)
