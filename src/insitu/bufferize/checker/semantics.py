"""What tensor ops do with the contents of their operands. An op not named here reads them all."""

from __future__ import annotations

from ...dialects import linalg
from ...ir import VIEW, AffineMap, BaseTensorType, Operation, Value
from .control import CARRIERS

# The result has the contents of the first tensor operand, as that of a cast has.
_RENAMES = ("bufferization.alloc_tensor", "bufferization.materialize_in_destination")
# The result is put together from operands that are moved, not computed with.
INSERTIONS = frozenset({"tensor.insert_slice", "tensor.parallel_insert_slice"})
ASSEMBLIES = INSERTIONS | {"tensor.concat", "tensor.pad"}

# The operand whose elements stay wherever the op writes none.
_UPDATED = {
    "tensor.insert": "dest",
    "tensor.scatter": "dest",
    "vector.transfer_write": "base",
    "vector.scatter": "base",
}
# The operand of which only the shape matters.
_SHAPE_ONLY = {
    **dict.fromkeys(("tensor.dim", "tensor.rank", "shape.shape_of", "shape.dim"), 0),
    "bufferization.dealloc_tensor": 0,
    "bufferization.materialize_in_destination": 1,
    **dict.fromkeys(("linalg.pack", "linalg.unpack", "linalg.softmax"), 1),
}


def is_tensor(value: Value) -> bool:
    return isinstance(value.type, BaseTensorType)


def is_view(op: Operation) -> bool:
    named = (op.has(VIEW) and is_tensor(op.operands[0])) or op.name in _RENAMES
    return named and bool(op.results) and any(map(is_tensor, op.operands))


def viewed(op: Operation) -> int:
    return next(position for position, value in enumerate(op.operands) if is_tensor(value))


def is_choice(op: Operation) -> bool:
    return op.name == "arith.select" and not is_tensor(op.operands[0])


def is_undefined(op: Operation) -> bool:
    makers = ("tensor.empty", "bufferization.alloc_tensor", "ub.poison")
    return op.name in makers and not is_view(op)


def passes_on(op: Operation) -> bool:
    """Whether its operands and results just travel along edges of control flow."""
    parent = op.parent_op
    if op.next is None and parent is not None and op.name not in INSERTIONS:
        return bool(op.successors) or (parent.name in CARRIERS and parent.name != "func.func")
    return op.name in CARRIERS


def updated(op: Operation, result: Value) -> int | None:
    """The operand that shows through wherever `result` is not written."""
    if op.name in _UPDATED:
        return op.span(_UPDATED[op.name]).start
    if linalg.is_structured(op):
        position = [i for i in op.span("outputs") if is_tensor(op.operands[i])][result.index]
        if not op.body.args[position].uses and not _writes_all(op, position):
            return position
    return None


def overwrites_its_window(op: Operation) -> bool:
    if op.name != "vector.transfer_write":
        return op.name == "tensor.insert"
    parent = op.parent_op
    return op.optional("mask") is None and (parent is None or parent.name != "vector.mask")


def read_operands(op: Operation) -> list[int]:
    """The positions of the tensors whose contents matter to `op` itself."""
    tensors = [position for position, value in enumerate(op.operands) if is_tensor(value)]
    if op.name in ASSEMBLIES or is_choice(op) or passes_on(op):
        return []
    if linalg.is_structured(op):
        return [position for position in tensors if op.body.args[position].uses]
    unread = {_SHAPE_ONLY.get(op.name), viewed(op) if is_view(op) else None}
    if op.name in _UPDATED:
        unread.add(op.span(_UPDATED[op.name]).start)
    return [position for position in tensors if position not in unread]


def _writes_all(op: Operation, output: int) -> bool:
    indexing, shape = linalg.indexing_maps(op)[output], op.operands[output].type.shape
    loops = [result.value for result in indexing.results if result.kind == "dim"]
    if len(set(loops)) < len(loops):
        return False
    if any(result.kind != "dim" and size != 1 for result, size in zip(indexing.results, shape)):
        return False
    return all(size or loop in loops for loop, size in enumerate(linalg.loop_ranges(op)))


def is_elementwise(op: Operation, source: int, output: int) -> bool:
    """Whether each element of `source` is read only by the trip that writes that of `output`."""
    if not linalg.is_structured(op):
        return False
    maps, ranges = linalg.indexing_maps(op), linalg.loop_ranges(op)

    def subscripts(indexing: AffineMap) -> list[object]:
        is_zero = [
            ranges[each.value] == 1 if each.kind == "dim" else each.is_constant and not each.value
            for each in indexing.results
        ]
        return [0 if zero else each for zero, each in zip(is_zero, indexing.results)]

    loops = {result.value for result in maps[output].results if result.kind == "dim"}
    once = all(size == 1 or loop in loops for loop, size in enumerate(ranges))
    return once and subscripts(maps[source]) == subscripts(maps[output])
