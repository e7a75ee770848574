"""Moves an element that a loop keeps using out of memory, and back.

                                        %first = load %y[%i]
for %j {                                %last = for %j iter_args(%sum = %first) {
  store (load %y[%i]) + %x, %y[%i]  <=>   yield %sum + %x
}                                       }
                                        store %last, %y[%i]
"""

from __future__ import annotations

from collections.abc import Hashable

from ...analysis.dependences import Access, Dependences, access_of, accesses_in
from ...dialects import arith, scf
from ...ir import STORE, Builder, Operation, Value
from ...ir.loops import carried_by


def promote(loop: Operation, dependences: Dependences) -> bool:
    """Returns whether there was any such element. The loop may then be inside an `scf.if`."""
    places: dict[Hashable, list[Access]] = {}
    for access in filter(None, map(access_of, loop.body.ops)):
        if not any(map(loop.defines, access.indices)):
            places.setdefault((access.buffer, dependences.forms(access)), []).append(access)
    accesses = accesses_in(loop)
    is_checked = any(op.name == "cf.assert" for op in loop.walk())

    def may_move(group: list[Access]) -> bool:
        leader = max(group, key=lambda access: access.writes)
        others = (access for access in accesses if access not in group)
        return (not is_checked or dependences.is_in_bounds(leader)) and not any(
            dependences.in_any_trips(leader, other, loop) for other in others
        )

    groups = list(filter(may_move, places.values()))
    if groups and not dependences.always_runs(loop):
        _only_if_it_runs(loop)
    for group in groups:
        _keep_in_a_value(loop, group)
    return bool(groups)


def _only_if_it_runs(loop: Operation) -> None:
    builder = Builder.before(loop)
    runs = arith.compare(builder, "slt", *loop.operands[:2])
    branch = scf.build_if(builder, runs, [result.type for result in loop.results])
    for result, merged in zip(loop.results, branch.results):
        result.replace_uses(merged)
    loop.detach()
    branch.body.insert(loop)
    for region, values in zip(branch.regions, (loop.results, loop.group("initArgs"))):
        for block in region.blocks:
            builder.inside(block).op("scf.yield", [values])


def _keep_in_a_value(loop: Operation, group: list[Access]) -> None:
    _, buffer, indices, _ = group[0]
    loc, end = group[0].op.loc, loop.body.terminator
    current = Builder(loop.block, loop, loc).value("memref.load", [buffer, indices])
    is_written = any(access.writes for access in group)
    if is_written:
        loop.set_operands([*loop.operands, current])
        current = loop.body.add_arg(current.type)
    for access in group:
        if access.writes:
            current = access.op.operands[0]
            access.op.erase()
        else:
            access.op.replace_with([current])
    if is_written:
        end.set_operands([*end.operands, current])
        last = loop.add_result(current.type)
        Builder(loop.block, loop.next, loc).op("memref.store", [last, buffer, indices])


def demote(loop: Operation, dependences: Dependences) -> None:
    """If all that becomes of a loop's one result is that it is stored at once."""
    if len(loop.results) != 1 or len(loop.results[0].uses) != 1:
        return
    (store,), outer = loop.results[0].users(), loop.parent_op
    if store is not loop.next or not store.has(STORE) or outer is None or outer.name != "scf.for":
        return
    place, (carried,) = access_of(store), carried_by(loop)
    assert place is not None
    if carried.result in place.indices or any(op.name == "cf.assert" for op in loop.walk()):
        return
    if any(dependences.in_one_trip(place, other, outer) for other in accesses_in(loop)):
        return
    target: list[Value | list[Value]] = [place.buffer, place.indices]
    Builder.before(loop).op("memref.store", [carried.initial, *target])
    end = loop.body.terminator
    Builder.before(end).op("memref.store", [carried.yielded, *target])
    running = Builder(loop.body, loop.body.first, store.loc).value("memref.load", target)
    carried.argument.replace_uses(running)
    store.erase()
    end.set_operands([])
    loop.set_operands(loop.operands[:3])
    loop.body.erase_args([1])
    loop.erase_results([0])
