"""The linalg dialect on buffers."""

from __future__ import annotations

from collections.abc import Sequence

from ...dialects import linalg
from ...ir import AffineMap, Builder, Operation, Value
from ...ir.bodies import move_body
from ..effects import Effects, Read, Update, is_tensor, teach
from ..site import Site, on_buffers


def _structured_effects(op: Operation) -> Effects:
    maps, elements, first_output = linalg.indexing_maps(op), op.body.args, len(op.span("inputs"))
    reads: list[Read] = []
    updates: list[Update] = []
    in_step: dict[AffineMap, set[int]] = {}
    for position, (operand, map, element) in enumerate(zip(op.operands, maps, elements)):
        if not is_tensor(operand):
            continue
        if once := map.is_permutation:
            in_step.setdefault(map, set()).add(position)
        if position >= first_output:
            overwrites = not element.uses and (once or _reaches_every_element(op, map))
            updates.append(Update(position, len(updates), overwrites=overwrites, separable=once))
        elif element.uses:
            reads.append(Read(position))
    return Effects(reads, updates, elementwise=list(in_step.values()))


def _reaches_every_element(op: Operation, map: AffineMap) -> bool:
    positions = map.positions
    return positions is not None and all(
        trips or loop in positions for loop, trips in enumerate(linalg.loop_ranges(op))
    )


def _structured(op: Operation, site: Site) -> Sequence[Value]:
    if not site.old:
        return on_buffers(op, site)
    # Spare the copy of a destination that has to survive: read it as one more input.
    maps, count = linalg.indexing_maps(op), len(op.span("inputs"))

    def body(inner: Builder, elements: list[Value]) -> list[Value]:
        extra = dict(zip(site.old, elements[count:]))
        usual = [*elements[:count], *elements[count + len(extra) :]]
        arguments = [extra.get(i, usual[i]) for i in range(len(op.body.args))]
        return move_body(inner, op.body, arguments)

    generic = linalg.build_generic(
        site.builder,
        [*site.operands[:count], *site.old.values()],
        site.operands[count:],
        [*maps[:count], *(maps[position] for position in site.old), *maps[count:]],
        linalg.iterator_types(op),
        body,
    )
    generic.attrs = dict(op.attrs)
    return site.operands[count:]


for _name in linalg.STRUCTURED:
    teach(_name, _structured_effects, _structured)
teach("linalg.softmax", lambda op: Effects([Read(0)], [Update(1, 0, overwrites=True)]), on_buffers)
