"""What makes a structured op well formed."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from ... import ir
from ...ir import Operation, Type
from ..common.shapes import is_permutation
from .bodies import element_type, function_of
from .named import NAMED, Maps, subscript_maps
from .structured import STRUCTURED, indexing_maps, inputs, iterator_types, operand_shape, outputs


def verify_destinations(op: Operation, destinations: Sequence[Type]) -> None:
    """Each destination that is a tensor gives a result of its type."""
    for type in destinations:
        if not isinstance(type, ir.TensorType | ir.MemRefType):
            raise op.error(f"expected each output to be a ranked tensor or memref, not '{type}'")
    tensors = [type for type in destinations if isinstance(type, ir.TensorType)]
    if tensors != [result.type for result in op.results]:
        expected = ", ".join(map(str, tensors))
        raise op.error(f"expected one result for each tensor output, of types ({expected})")


def verify_structured(op: Operation) -> None:
    types = tuple([value.type for value in op.operands])
    destinations = types[op.span("outputs").start :]
    verify_destinations(op, destinations)
    if fault := _indexing_fault(types, indexing_maps(op), len(iterator_types(op))):
        raise op.error(fault)
    elements = list(map(element_type, types))
    if [arg.type for arg in op.body.args] != elements:
        raise op.error(f"expected body arguments of types ({', '.join(map(str, elements))})")
    end, expected = op.body.terminator, elements[len(types) - len(destinations) :]
    if [value.type for value in end.operands] != expected:
        spelled = ", ".join(map(str, expected))
        raise end.error(f"expected one value for each output, of types ({spelled})")


@lru_cache(maxsize=4096)
def _indexing_fault(types: tuple[Type, ...], maps: Maps, loop_count: int) -> str | None:
    has_tensors = any(isinstance(type, ir.BaseTensorType) for type in types)
    if types and has_tensors == any(isinstance(type, ir.BaseMemRefType) for type in types):
        return "expected to work either on tensors or on memrefs"
    if len(maps) != len(types):
        return f"expected {len(types)} indexing maps, one for each operand, but got {len(maps)}"
    shapes = list(map(operand_shape, types))
    ranges: dict[int, int | None] = {}
    for position, (indexing, shape) in enumerate(zip(maps, shapes)):
        if indexing.symbol_count:
            return f"unexpected symbols in indexing map #{position}"
        if indexing.dim_count != loop_count:
            return f"expected indexing map #{position} to have {loop_count} dims, one for each loop"
        if len(indexing.results) != len(shape):
            return f"expected operand #{position} to have rank {len(indexing.results)}, as its map"
        for index, size in zip(indexing.results, shape):
            if index.kind == "dim":
                ranges.setdefault(index.value, size)
    if len(ranges) != loop_count:
        return "expected each loop to index some operand directly, which gives its range"
    last = [size - 1 for loop in range(loop_count) if (size := ranges[loop]) is not None]
    return _bounds_fault(maps, shapes, last) if len(last) == loop_count else None


def _bounds_fault(maps: Maps, shapes: Sequence[ir.Shape], last: Sequence[int]) -> str | None:
    """Compares each size with the indices of the first and the last iteration."""
    for position, (indexing, shape) in enumerate(zip(maps, shapes)):
        for axis, (index, size) in enumerate(zip(indexing.results, shape)):
            if not size:
                continue
            where = f"dimension {axis} of operand #{position}"
            try:
                low, high = sorted((index.evaluate([0] * len(last)), index.evaluate(last)))
            except ZeroDivisionError:
                return f"divides by zero to index {where}"
            if low < 0:
                return f"indexes {where} at {low}"
            if high >= size or (index.kind == "dim" and high + 1 != size):
                return f"expected {where} to have size {high + 1}, but it has {size}"
    return None


def verify_named(op: Operation) -> None:
    _verify_counts(op)
    verify_structured(op)


def _verify_counts(op: Operation) -> None:
    _, input_count = function_of(op.name, op.props)
    if op.segments != (input_count, 1):
        raise op.error(f"expects {input_count} inputs and 1 output")
    verify_destinations(op, [op.operands[-1].type])


def verify_fill(op: Operation) -> None:
    _verify_counts(op)
    value, output = (operand.type for operand in op.operands)
    if value is not output.element:
        raise op.error(f"expected a scalar of type '{output.element}', but got '{value}'")
    verify_structured(op)


def _projections(op: Operation) -> list[tuple[int, ...]]:
    """The loops that index each of the three operands of a product."""
    maps: Sequence[ir.AffineMap] = op.props["indexing_maps"]
    if len(maps) != 3:
        raise op.error(f"expected 3 indexing maps, but got {len(maps)}")
    found = [positions for each in maps if (positions := each.positions) is not None]
    op.require(len(found) == 3, "expected each indexing map to be a projected permutation")
    return found


def verify_matmul(op: Operation) -> None:
    """Its own maps may transpose an input, or broadcast it along any loop but the last."""
    _verify_counts(op)
    if op.props["indexing_maps"] != (usual := subscript_maps(op.name)):
        *factors, output = _projections(op)
        summed = len(NAMED[op.name].loops) - 1
        for position, (loops, default) in enumerate(zip(factors, usual)):
            allowed = default.positions or ()
            if not set(loops) <= set(allowed):
                raise op.error(f"indexes input #{position} by a loop that is not its own")
            in_order = loops == tuple(loop for loop in allowed if loop in loops)
            if len(loops) < len(allowed) and not (summed in loops and in_order):
                raise op.error(f"has an invalid broadcast of input #{position}")
            if len(loops) == 3 and loops[0] != 0:
                raise op.error(f"expected the batch dimension first in input #{position}")
        if op.name != "linalg.matmul" and output != usual[-1].positions:
            raise op.error(f"expected the output to be indexed by {usual[-1]}")
    verify_structured(op)


def verify_contract(op: Operation) -> None:
    _verify_counts(op)
    left, right, output = map(set, _projections(op))
    verify_structured(op)
    if stray := (left ^ right) - output:
        raise op.error(f"loop {min(stray)} is neither contracted nor parallel")
    op.require((left & right) - output, "requires at least one contracted loop")


def _verify_shape(op: Operation, noun: str, type: Type, expected: Sequence[int | None]) -> None:
    if type.shape != tuple(expected):
        raise op.error(f"expected {noun} '{type}' to be '{type.with_shape(expected)}'")


def _without(op: Operation, shape: ir.Shape) -> ir.Shape:
    """`shape` less the op's `dimensions`."""
    axes = op.props["dimensions"]
    if len(set(axes)) != len(axes) or not all(0 <= axis < len(shape) for axis in axes):
        raise op.error(f"expected distinct dimensions from 0 to {len(shape) - 1}, not {list(axes)}")
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def verify_map(op: Operation) -> None:
    for value in inputs(op):
        _verify_shape(op, "input", value.type, op.operands[-1].type.shape)
    verify_structured(op)


def verify_reduce(op: Operation) -> None:
    sources = inputs(op)
    if not sources or len(sources) != len(outputs(op)):
        raise op.error("expected as many inputs as outputs, and at least one")
    shape = sources[0].type.shape
    for source, output in zip(sources, outputs(op)):
        _verify_shape(op, "input", source.type, shape)
        _verify_shape(op, "output", output.type, _without(op, shape))
    verify_structured(op)


def verify_transpose(op: Operation) -> None:
    source, output = (operand.type for operand in op.operands)
    permutation = op.props["permutation"]
    if not is_permutation(permutation) or len(permutation) != source.rank:
        raise op.error(f"expected a permutation of {source.rank} dimensions")
    _verify_shape(op, "output", output, [source.shape[axis] for axis in permutation])
    verify_structured(op)


def verify_broadcast(op: Operation) -> None:
    source, output = (operand.type for operand in op.operands)
    _verify_shape(op, "input", source, _without(op, output.shape))
    verify_structured(op)


def structured_parent(op: Operation) -> Operation:
    parent = op.parent_op
    if parent is None or parent.name not in STRUCTURED:
        raise op.error("expected its parent to be a structured op")
    return parent


def verify_index(op: Operation) -> None:
    count = len(iterator_types(structured_parent(op)))
    if op.props["dim"] >= count:
        raise op.error(f"names loop {op.props['dim']}, but the op around it has {count} loops")
