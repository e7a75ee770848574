"""Computing a loop's operands ahead of their use: all of them before it, or a few steps early."""

from __future__ import annotations

from collections.abc import Sequence

from ..analysis.effects import effects_of, is_pure, nested
from ..analysis.indices import trip_count
from ..dialects import affine, scf, tensor
from ..dialects.common.slices import Index, Slice, index_value
from ..ir import INDEX, Builder, MemRefType, Operation, Value
from ..ir.affine import dim
from ..provenance import PACKING
from .aliasing import may_overlap
from .loops import is_scf_for
from .nest import Refusal
from .shaped import marked, replace, transposed, unit_slice

_READS = ("vector.transfer_read", "vector.load", "memref.load", "tensor.extract")


def _recipe(value: Value, scope: Operation, known: Sequence[Value]) -> list[Operation] | None:
    """The ops in `scope` that compute `value`, in order, if they need no more than `known`."""
    found, pending = set[Operation](), [value]
    while pending:
        if (needed := pending.pop()) in known or not scope.defines(needed) or needed.op in found:
            continue
        op = needed.op
        if op is None or not (is_pure(op) or needed is value):
            return None
        found.add(op)
        pending += (v for inner in nested(op) for v in inner.operands if not op.defines(v))
    return [op for op in scope.walk() if op in found]


def _repeat(builder: Builder, recipe: Sequence[Operation], mapping: dict[Value, Value]) -> Value:
    return [builder.insert(op.clone(mapping)) for op in recipe][-1].results[0]


def hoist_pad(op: Operation, depth: int, order: Sequence[int] = ()) -> Operation:
    """Pad all the tiles that `depth` loops go through into one tensor, ahead of those loops.

    With `order`, each is stored transposed. Returns the new pad.
    """
    loops = [outer for outer in op.ancestors() if is_scf_for(outer)][:depth][::-1]
    if op.name != "tensor.pad" or not op.result.type.is_static:
        raise Refusal("hoist", op, "it is not a tensor.pad with a static result")
    if not loops or list(op.ancestors())[: len(loops)] != loops[::-1]:
        raise Refusal("hoist", op, "it does not stand directly in a nest of scf.for")
    if order and len(order) != op.result.type.rank:
        raise Refusal("hoist", op, f"{list(order)} is no permutation of its dimensions")
    recipe = _recipe(op.result, loops[0], [loop.body.args[0] for loop in loops])
    if recipe is None:
        raise Refusal("hoist", op, "it depends on what the loops compute")
    used = {value for step in recipe for inner in nested(step) for value in inner.operands}
    varying = [loop for loop in loops if loop.body.args[0] in used]
    if any(loops[0].defines(b) or b.type is not INDEX for v in varying for b in v.operands[:3]):
        recipes = [_recipe(b, loops[0], []) for loop in varying for b in loop.operands[:3]]
        if None in recipes or any(loop.operands[0].type is not INDEX for loop in varying):
            raise Refusal("hoist", op, "the bounds of the loops depend on each other")
        for step in dict.fromkeys(step for steps in recipes for step in steps or ()):
            step.move_before(loops[0])
        recipe = [step for step in recipe if loops[0].defines(step.results[0])]

    builder, type = Builder.before(loops[0]), op.result.type
    shape = [type.static_shape[axis] for axis in order or range(type.rank)]
    counts = [affine.count_trips(builder, *loop.operands[:3]) for loop in varying]

    def place(builder: Builder, nest: Sequence[Operation]) -> Slice:
        number = (dim(0) - dim(1)) // dim(2)
        at = [[loop.body.args[0], loop.operands[0], loop.operands[2]] for loop in nest]
        offsets: list[Index] = [affine.apply(builder, number, operands) for operands in at]
        return unit_slice(offsets + [0] * len(shape), [1] * len(nest) + shape)

    packed, nest = marked(tensor.empty(builder, [*counts, *shape], type.element), PACKING), []
    for loop in varying:
        lower, upper, stride = loop.operands[:3]
        nest.append(scf.build_for(builder, lower, upper, stride, [packed]))
        builder, packed = builder.inside(nest[-1].body), nest[-1].body.args[1]
    counters = {old.body.args[0]: new.body.args[0] for old, new in zip(varying, nest)}
    padded = _repeat(builder, recipe, counters)
    stored = transposed(builder, padded, order)
    packed = tensor.insert_slice(builder, stored, packed, place(builder, nest))
    for loop in reversed(nest):
        builder.inside(loop.body).op("scf.yield", [packed])
        packed = loop.result
    builder = Builder.before(op)
    part = tensor.extract_slice(builder, packed, place(builder, varying), shape)
    replace(op, [transposed(builder, part, sorted(range(len(order)), key=order.__getitem__))])
    assert padded.op is not None
    return padded.op


def pipeline(loop: Operation, distance: int) -> Operation:
    """Issue the loop's reads `distance` iterations early, and carry what they read until then.

    The last iterations read the final elements again, so no epilogue is needed.
    """
    if not is_scf_for(loop) or loop.props["unsignedCmp"] or loop.operands[0].type is not INDEX:
        raise Refusal("pipeline", loop, "it is not an scf.for over signed indices")
    counter, trips = loop.body.args[0], trip_count(loop)
    recipes = {
        op: recipe
        for op in loop.body.ops
        if _is_steady_read(op, loop) and (recipe := _recipe(op.results[0], loop, [counter]))
    }
    if not recipes or trips == 0:
        raise Refusal("pipeline", loop, "it has no read that is independent of earlier iterations")
    if trips is None:
        _guard(loop)
    distance = min(distance, trips or distance)
    before, (lower, upper, step) = Builder.before(loop), loop.operands[:3]
    last = affine.apply(
        before, dim(0) + (dim(1) - dim(0) - 1) // dim(2) * dim(2), [lower, upper, step]
    )

    def ahead(builder: Builder, start: Value, steps: int) -> dict[Value, Value]:
        index = affine.minimum(builder, [dim(0) + dim(1) * steps, dim(2)], [start, step, last])
        return {counter: index_value(builder, index)}

    end, heads = loop.body.terminator, {}
    for read, recipe in recipes.items():
        early = [_repeat(before, recipe, ahead(before, lower, i)) for i in range(distance)]
        queue = [loop.body.add_arg(value.type) for value in early]
        loop.set_operands([*loop.operands, *early])
        for value in early:
            loop.add_result(value.type)
        inside = Builder.before(read)
        fetched = _repeat(inside, recipe, ahead(inside, counter, distance))
        end.set_operands([*end.operands, *queue[1:], fetched])
        heads[read] = queue[0]
    for read, head in heads.items():
        if read.parent is not None:
            replace(read, [head])
    return loop


def _is_steady_read(op: Operation, loop: Operation) -> bool:
    """Whether it reads something that the loop does not change."""
    read = op.body.first if op.name == "vector.mask" else op
    if read is None or read.name not in _READS:
        return False
    if not isinstance((source := read.operands[0]).type, MemRefType):
        return True
    effects = effects_of(loop)
    changed = (*effects.writes, *effects.frees)
    return not effects.unknown and not any(may_overlap(source, buffer) for buffer in changed)


def _guard(loop: Operation) -> None:
    """Put the loop in a branch that is taken only if it runs."""
    builder, (lower, upper, _, *initial) = Builder.before(loop), loop.operands
    runs = builder.value("arith.cmpi", [lower, upper], predicate="slt")
    branch = scf.build_if(builder, runs, [value.type for value in initial])
    for result, merged in zip(loop.results, branch.results):
        result.replace_uses(merged)
    loop.detach()
    branch.body.insert(loop)
    for region, values in zip(branch.regions, (loop.results, initial)):
        for block in region.blocks:
            builder.inside(block).op("scf.yield", values)
