"""Moves slices, reads of single elements and reshapes past the elementwise op whose result they
take, where that lets it fuse with its consumers.

    slice(f(%a, %b))  =>  f(slice(%a), slice(%b))
"""

from __future__ import annotations

from ..dialects import linalg, tensor
from ..dialects.common.slices import Index, index_value
from ..ir import Builder, Operation, Value
from ..ir.dominance import is_available
from ..provenance import fused
from ..schedule import collapse
from ..schedule.fuse import fuse_producer
from ..schedule.fuse_elementwise import computes_nothing, is_elementwise, only_moves_unit_axes
from ..schedule.nest import Nest, axes, body_ops, plain_axes
from ..schedule.shaped import erase_unused, replace, size_of
from ..simplify.quantized.scaled import NARROW
from ..targets import Costs
from .boundaries import is_static_slice, slice_at_the_source
from .cost_model import is_memory_bound, volume, work, work_worth_repeating
from .footprint import MOST_USES, is_kernel, is_operand_of
from .joining import can_join_loops
from .likely import LikelySizes, likely_count
from .reductions import reduction_before
from .traits import is_vectorizable


def move_views_past(op: Operation, costs: Costs) -> bool:
    """Returns whether anything changed."""
    if op.name == "tensor.collapse_shape":
        return _requantize_before(op, costs)
    if not _is_movable(op) or not 0 < len(op.result.uses) <= MOST_USES:
        return False
    nest, users = Nest(op), op.result.users()
    if all(user.parent is op.parent and is_static_slice(user) for user in users):
        return _compute_slices(nest, users, costs)
    if len(users) == 1 and users[0].name == "tensor.extract":
        return _compute_element(nest, users[0])
    if len(users) == 1 and users[0].name in tensor.REASSOCIATIONS and users[0].parent is op.parent:
        return _move_reshape(nest, users[0], costs)
    return False


def _requantize_before(collapse: Operation, costs: Costs) -> bool:
    """The sums of a grouped convolution would be stored whole, only to be joined and narrowed."""
    sums, reader = collapse.operands[0], _only_reader(collapse)
    if reader is None or not _is_movable(reader) or collapse.result not in reader.operands:
        return False
    if reader.result.type.element not in NARROW or sums.type.element in NARROW:
        return False
    if len(sums.uses) > 1 or not (sums.op and linalg.is_structured(sums.op)):
        return False
    is_kernel_output = Nest(sums.op).reductions or reduction_before(Nest(sums.op))
    position, groups = reader.operands.index(collapse.result), collapse.props["reassociation"]
    return bool(is_kernel_output) and _expand(Nest(reader), position, sums, groups, costs)


def stands_alone(op: Operation) -> bool:
    """Whether it is an elementwise op with plain maps, and no kernel's epilogue."""
    if not linalg.is_structured(op) or not is_elementwise(nest := Nest(op)):
        return False
    return is_plain(nest) and reduction_before(nest) is None


def is_plain(nest: Nest) -> bool:
    return is_vectorizable(nest) and None not in map(axes, nest.maps)


def _is_movable(op: Operation) -> bool:
    return bool(op.results) and stands_alone(op) and not Nest(op).reads(-1)


def _only_reader(view: Operation) -> Operation | None:
    """The one op that uses a view, if it could compute its elements instead."""
    for _ in range(2):
        if len(view.result.uses) != 1:
            return None
        ((user, position),) = view.result.uses
        if user.name not in tensor.REASSOCIATIONS or not only_moves_unit_axes(user):
            break
        view = user
    is_input = is_operand_of("inputs", user, position)
    return user if is_input and user.parent is view.parent and not is_kernel(user) else None


def _compute_slices(nest: Nest, views: list[Operation], costs: Costs) -> bool:
    op = nest.op
    share = sum(likely_count(view.result) for view in views) / likely_count(op.result)
    loads = len(views) * sum(map(nest.visits_once, nest.maps[: nest.input_count]))
    is_cheap = share <= 1 or (
        work(op, costs) <= work_worth_repeating(costs) + 1 and loads <= costs.loads_worth_repeating
    )
    if share > 0.5 and not (is_cheap and all(map(_only_reader, views))):
        return False
    for view in views:
        slice_at_the_source(fuse_producer(view))
    return True


def _compute_element(nest: Nest, read: Operation) -> bool:
    """For a gather that takes only some of the elements."""
    op, reader = nest.op, read.parent_op
    if read.parent is not op.parent:
        if reader is None or reader.parent is not op.parent or not linalg.is_structured(reader):
            return False
        gather = Nest(reader)
        if 2 * volume(gather, gather.loops) > volume(nest, nest.loops):
            return False
    builder, written = Builder.before(read), plain_axes(nest.maps[-1])
    zero, indices = index_value(builder, 0), read.operands[1:]
    point = [indices[written[i]] if i in written else zero for i in range(len(nest.sizes))]
    mapping: dict[Value, Value] = {}
    for operand, argument, map in zip(nest.inputs, op.body.args, nest.maps):
        if argument.uses and operand.type is not argument.type:
            place = [point[expr.value] if expr.kind == "dim" else zero for expr in map.results]
            operand = builder.value("tensor.extract", [operand, place])
        mapping[argument] = operand
    for inner in body_ops(op):
        if inner.name == "linalg.index":
            mapping[inner.result] = point[inner.props["dim"]]
        else:
            builder.insert(inner.clone(mapping))
    (element,) = op.body.terminator.operands
    if reader is not None and read.parent is not op.parent:
        reader.loc = fused(reader.loc, op.loc)
    replace(read, [mapping.get(element, element)])
    erase_unused([zero])
    return True


def _move_reshape(nest: Nest, reshape: Operation, costs: Costs) -> bool:
    """Give the op the loops of its reader, or the other way round."""
    reader = _only_reader(reshape)
    if reader is None or only_moves_unit_axes(reshape):
        return False
    groups = reshape.props["reassociation"]
    if reshape.name == "tensor.expand_shape":
        return _expand(nest, -1, reshape.result, groups, costs)
    if not computes_nothing(nest.op) and _collapse(nest, reshape, costs):
        return True
    if not _is_movable(reader) or reshape.result not in reader.operands:
        return False
    return _expand(
        Nest(reader), reader.operands.index(reshape.result), nest.op.result, groups, costs
    )


def _expand(
    nest: Nest, position: int, fine: Value, groups: tuple[tuple[int, ...], ...], costs: Costs
) -> bool:
    """Cut the op's loops as the axes of one of its operands are cut in `fine`."""
    assert fine.op is not None
    parts: dict[int, list[Index]] = {}
    for expr, group in zip(nest.maps[position].results, groups):
        if len(group) > 1:
            is_open = any(fine.type.shape[axis] is None for axis in group)
            if expr.kind != "dim" or is_open != (nest.sizes[expr.value] is None):
                return False
            parts[expr.value] = [size_of(Builder.after(fine.op), fine, axis) for axis in group]
    values = [size for sizes in parts.values() for size in sizes if isinstance(size, Value)]
    if not all(is_available(size, nest.op) for size in values):
        erase_unused(values)
        return False
    last, likely = nest.maps[-1].results[-1], LikelySizes()
    row = [likely(n) for n in parts.get(last.value, ()) if n != 1] if last.kind == "dim" else []
    if len(row) > 1 and row[-1] < costs.full_speed_row and not is_memory_bound(nest.op, costs):
        return False
    collapse.expand(nest.op, parts)
    return True


def _collapse(nest: Nest, reshape: Operation, costs: Costs) -> bool:
    """For a reshape that joins two axes."""
    joined = [group for group in reshape.props["reassociation"] if len(group) > 1]
    exprs = [nest.maps[-1].results[axis] for group in joined for axis in group]
    if len(exprs) != 2 or any(expr.kind != "dim" for expr in exprs):
        return False
    outer, inner = (expr.value for expr in exprs)
    if not can_join_loops(nest, outer, inner, costs):
        return False
    collapse.collapse(collapse.widen(nest.op, outer, inner)[-1], outer, inner)
    return True
