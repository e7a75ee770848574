"""Collapsing two loops that run together through every operand into one, and the reverse.

c[i, j] = f(a[i, j])   <=>   c'[k] = f(a'[k]),  where a' and c' are reshapes and k = i * n + j
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from ..dialects import affine, linalg, tensor
from ..dialects.common.slices import Index, split
from ..ir import AffineMap, Builder, Operation, Value
from ..ir.affine import constant, dim
from ..ir.loops import Extent
from ..provenance import purpose_at
from .nest import Nest, Refusal, axes, index_ops, plain_axes, with_maps
from .shaped import are_equal, erase_unused, have_one_shape, marked, replace, size_of, sizes_of


def obstacle(nest: Nest, outer: int, inner: int, widens: bool = False) -> str | None:
    """With `widens`, for the op as `widen` would leave it."""
    loops = range(len(nest.sizes))
    if outer == inner or outer not in loops or inner not in loops:
        return f"it has no two loops {outer} and {inner}"
    if not nest.on_tensors or not nest.has_plain_operands:
        return "it does not work on dense tensors"
    kinds = nest.iterators[outer], nest.iterators[inner]
    if "reduction" in kinds and (kinds[0] != kinds[1] or inner != outer + 1):
        return "that would reorder a reduction"
    if any(index.props["dim"] in (outer, inner) for index in index_ops(nest.op)):
        return "its body uses their indices"
    narrow = narrow_inputs(nest, outer, inner) if widens else []
    for map in (map for position, map in enumerate(nest.maps) if position not in narrow):
        used = [
            axis for axis, e in enumerate(map.results) if not e.dims().isdisjoint((outer, inner))
        ]
        found = plain_axes(map)
        if used and (used != [found.get(outer), found.get(inner)] or used[1] != used[0] + 1):
            return f"the loops are not neighbouring axes in {map}"
    return None


def collapse(op: Operation, outer: int, inner: int) -> Operation:
    """In the new op, loop `inner` does the work of both, and `outer` is gone."""
    nest = Nest.given_to("collapse", op)
    if reason := obstacle(nest, outer, inner):
        raise Refusal("collapse", op, reason)
    builder, count = Builder.before(op), len(nest.sizes) - 1
    renamed = [dim(loop - (loop > outer)) for loop in range(count + 1)]
    firsts = [plain_axes(map).get(outer) for map in nest.maps]
    maps = [
        AffineMap(count, 0, [e.substitute(renamed) for i, e in enumerate(map.results) if i != axis])
        for map, axis in zip(nest.maps, firsts)
    ]
    operands = [_merged(builder, operand, axis) for operand, axis in zip(op.operands, firsts)]
    iterators = [kind for loop, kind in enumerate(nest.iterators) if loop != outer]
    collapsed = with_maps(builder, nest, operands, maps, iterators)
    for index in index_ops(collapsed):
        index.props["dim"] = renamed[index.props["dim"]].value
    for old, new, axis in zip(op.results, collapsed.results, firsts[nest.input_count :]):
        _stand_for(builder, old, new, _pair(old.type.rank, axis))
    replace(op, op.operands[nest.input_count :])
    return collapsed


def narrow_inputs(nest: Nest, outer: int, inner: int) -> list[int]:
    """Those that move with only one of two loops."""
    maps = enumerate(nest.maps[: nest.input_count])
    return [i for i, map in maps if len(map.dims() & {outer, inner}) == 1 and axes(map) is not None]


def widen(op: Operation, outer: int, inner: int) -> list[Operation]:
    """Broadcast the narrow inputs of an op along the loop that they lack.

    Returns the broadcasts, and last what stands for the op.
    """
    nest, builder, made = Nest(op), Builder.before(op), []
    operands, maps = list(op.operands), list(nest.maps)
    for position in narrow_inputs(nest, outer, inner):
        loops = [*sorted(maps[position].dims() - {outer, inner}), outer, inner]
        own = [dim(loops.index(i)) if i in loops else constant(0) for i in range(len(nest.sizes))]
        read = AffineMap(len(loops), 0, [e.substitute(own) for e in maps[position].results])
        source = operands[position]
        blank = tensor.empty(builder, [nest.size(builder, i) for i in loops], source.type.element)
        pair, kinds = [read, AffineMap.identity(len(loops))], ["parallel"] * len(loops)
        made += [linalg.build_generic(builder, [source], [blank], pair, kinds, lambda _, x: x[:1])]
        operands[position] = made[-1].result
        maps[position] = AffineMap.projection(len(nest.sizes), loops)
    if not made:
        return [op]
    made.append(with_maps(builder, nest, operands, maps))
    replace(op, made[-1].results)
    return made


def expand(op: Operation, parts: Mapping[int, Sequence[Index]]) -> Operation:
    """Cut loops into several of these sizes. Its maps have only axes."""
    nest, builder = Nest(op), Builder.before(op)
    sizes = [parts.get(loop) or [nest.size(builder, loop)] for loop in range(len(nest.sizes))]
    loops = _consecutive(list(map(len, sizes)))
    count, operands, maps, groups = sum(map(len, sizes)), [], [], []
    for operand, old in zip(op.operands, nest.maps):
        exprs, shape, counts = [], list[Index](), list[int]()
        for axis, expr in enumerate(old.results):
            is_loop = expr.kind == "dim"
            exprs += [dim(loop) for loop in loops[expr.value]] if is_loop else [expr]
            shape += sizes[expr.value] if is_loop else [size_of(builder, operand, axis)]
            counts.append(len(exprs) - sum(counts))
        groups.append(_consecutive(counts))
        operands.append(_reshaped(builder, operand, shape, groups[-1]))
        maps.append(AffineMap(count, 0, exprs))
    iterators = [kind for kind, group in zip(nest.iterators, loops) for _ in group]
    expanded = with_maps(builder, nest, operands, maps, iterators)
    for index in index_ops(expanded):
        inside, loop = Builder.before(index), index.props["dim"]
        counters = [inside.value("linalg.index", dim=part) for part in loops[loop]]
        known = [
            dim(len(counters) + i) if isinstance(n, Value) else n for i, n in enumerate(sizes[loop])
        ]
        steps = [math.prod(known[i + 1 :]) for i in range(len(known))]
        flat = sum((dim(i) * step for i, step in enumerate(steps)), constant(0))
        index.replace_with([affine.expand(inside, flat, [*counters, *sizes[loop]])])
    for old_result, new, joined in zip(op.results, expanded.results, groups[nest.input_count :]):
        _stand_for(builder, old_result, new, joined)
    replace(op, op.operands[nest.input_count :])
    return expanded


Groups = tuple[tuple[int, ...], ...]


def _consecutive(counts: Sequence[int]) -> Groups:
    return tuple(tuple(range(sum(counts[:i]), sum(counts[: i + 1]))) for i in range(len(counts)))


def _pair(rank: int, axis: int | None) -> Groups:
    """The groups that join an axis with the next."""
    return _consecutive([1 + (i == axis) for i in range(rank - (axis is not None))])


def _merged(builder: Builder, value: Value, axis: int | None) -> Value:
    if axis is None:
        return value
    shape = sizes_of(builder, value)
    shape[axis : axis + 2] = [affine.multiply(builder, *shape[axis : axis + 2])]
    merged = _reshaped(builder, value, shape, _pair(value.type.rank, axis))
    erase_unused(size for size in shape if isinstance(size, Value))
    return merged


def _reshaped(builder: Builder, value: Value, shape: Sequence[Index], groups: Groups) -> Value:
    if len(shape) == value.type.rank:
        return value
    if blank := value.defined_by("tensor.empty"):
        reshaped = tensor.empty(builder, shape, value.type.element)
        return marked(reshaped, purpose) if (purpose := purpose_at(blank.loc)) else reshaped
    if (earlier := value.defined_by(*tensor.REASSOCIATIONS)) and _has(earlier.operands[0], shape):
        return earlier.operands[0]
    if len(shape) < value.type.rank:
        return tensor.collapse(builder, value, groups)
    return tensor.expand(builder, value, groups, shape)


def _has(value: Value, shape: Sequence[Index]) -> bool:
    return value.type.shape == tuple(split(shape)[0]) and all(
        isinstance(size, int) or are_equal(size, Extent(value, i)) for i, size in enumerate(shape)
    )


def _stand_for(builder: Builder, old: Value, new: Value, groups: Groups) -> None:
    """Give the users of a result the new one, which those that reshape it to that can take."""
    for user in old.users():
        if user.name in tensor.REASSOCIATIONS and have_one_shape(user.result, new):
            user.replace_with([new])
    if old.uses:
        reshaped = _reshaped(builder, new, sizes_of(builder, old), groups)
        old.replace_uses(tensor.cast(builder, reshaped, old.type))
