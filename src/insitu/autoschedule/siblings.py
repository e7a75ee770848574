"""Makes one op of the elementwise ops that turn the same arguments into several results, as an
optimizer's step does, so that each argument is read once (horizontal fusion).

    %m = f(%a, %g);  %v = h(%b, %g)   =>   %m, %v = generic ins(%a, %b, %g) { f; h }

Only ops that read no large temporary take part. So no buffer lives longer for it, and none loses
the chance of being overwritten.
"""

from __future__ import annotations

from ..analysis.dying import is_read_only
from ..dialects import linalg
from ..ir import AffineMap, Builder, Operation, Value
from ..ir.bodies import copy_body
from ..provenance import fused
from ..schedule.fuse_elementwise import is_elementwise
from ..schedule.nest import Nest, body_ops, index_ops
from ..schedule.shaped import empty_like, erase_unused, have_one_shape
from ..targets import Costs, Target
from .footprint import may_reach, size_in_bytes, storage_of
from .traits import is_vectorizable


def merge_siblings(function: Operation, target: Target) -> None:
    if len(function.regions[0].blocks) != 1:
        return
    least = max(target.l1_bytes, 1)  # Less would come from the first cache the second time.
    group_of: dict[Value, list[Operation]] = {}  # By each large tensor that it reads or makes.
    groups: list[list[Operation]] = []
    for op in function.body.ops:
        if (large := _large_inputs(op, group_of, least)) is None:
            continue
        found = (group_of[value] for value in large if value in group_of)
        group = next((g for g in found if _fits(op, g, target.costs)), None)
        if group is None:
            groups.append(group := [])
        group.append(op)
        group_of |= dict.fromkeys([*large, op.result], group)
    for group in groups:
        if len(group) > 1 and group[-1].result.uses and _is_closed(group, least):
            _merge(group)


def _large_inputs(
    op: Operation, known: dict[Value, list[Operation]], least: int
) -> list[Value] | None:
    """None if the op cannot take part."""
    if len(op.results) != 1 or not linalg.is_structured(op):
        return None
    if not may_reach(op.result, least) or not is_elementwise(nest := Nest(op)):
        return None
    identity = AffineMap.identity(len(nest.sizes))
    if nest.maps[-1] is not identity or nest.reads(-1) or not is_vectorizable(nest):
        return None
    if index_ops(op) or any(inner.name == "tensor.extract" for inner in body_ops(op)):
        return None
    large = []
    for value, map in zip(nest.inputs, nest.maps):
        if _is_large(value, op, least):
            if map is not identity or not (value in known or is_read_only(storage_of(value))):
                return None
            large.append(value)
    return large


def _is_large(value: Value, reader: Operation, least: int) -> bool:
    return size_in_bytes(value) >= min(least, size_in_bytes(reader.result))


def _fits(op: Operation, group: list[Operation], costs: Costs) -> bool:
    count = sum(len(body_ops(member)) for member in (*group, op))
    is_alike = have_one_shape(op.result, group[0].result)
    return is_alike and len(group) < costs.merged_results and count <= costs.merged_ops


def _is_closed(group: list[Operation], least: int) -> bool:
    """Whether it reads no other group's results, and its own are only returned."""
    for op in group:
        made = (v.op for v in linalg.inputs(op) if v.op and _is_large(v, op, least))
        if any(linalg.is_structured(source) and source not in group for source in made):
            return False
        for user, position in op.result.uses:
            is_inside = user in group and position in user.span("inputs")
            if not is_inside and user.name != "func.return":
                return False
    return True


def _merge(group: list[Operation]) -> None:
    nests, builder = list(map(Nest, group)), Builder.before(group[-1])
    builder.loc = fused(builder.loc, *(op.loc for op in group))
    reads = {
        read: None
        for nest in nests
        for read in zip(nest.inputs, nest.maps)
        if read[0].op not in group
    }
    kept = [op.result for op in group if any(user not in group for user in op.result.users())]

    def body(inside: Builder, arguments: list[Value]) -> list[Value]:
        elements = dict(zip(reads, arguments))
        for nest in nests:
            given = map(elements.__getitem__, zip(nest.inputs, nest.maps))
            (element,) = copy_body(inside, nest.op.body, dict(zip(nest.op.body.args, given)))
            elements[nest.op.result, nest.maps[-1]] = element
        return [elements[result, nests[0].maps[-1]] for result in kept]

    inputs, outputs = [value for value, _ in reads], [empty_like(builder, value) for value in kept]
    maps = [*(read[1] for read in reads), *[nests[0].maps[-1]] * len(kept)]
    merged = linalg.build_generic(builder, inputs, outputs, maps, nests[0].iterators, body)
    for old, new in zip(kept, merged.results):
        old.replace_uses(new)
    erase_unused(op.result for op in group)
