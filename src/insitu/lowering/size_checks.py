"""Turns dynamic sizes that disagree into an error, before a loop can run past a buffer."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from ..dialects import affine, linalg
from ..dialects.common.shapes import sizes_by
from ..dialects.common.slices import Index, Slice, index_value, merge
from ..ir import Builder, MemRefType, Operation, TensorType, Value
from ..ir.affine import dim


def check_dynamic_sizes(module: Operation) -> None:
    for op in module.walk():
        check = _check_structured if linalg.is_structured(op) else _CHECKS.get(op.name)
        if check and not all(value.type.is_static for value in (*op.operands, *op.results)):
            check(Builder.before(op), op)


def _sizes(builder: Builder, operand: Value) -> list[Index]:
    if not isinstance(operand.type, TensorType | MemRefType):
        return []
    query = "tensor.dim" if isinstance(operand.type, TensorType) else "memref.dim"
    return sizes_by(query, builder, operand)


def _name(op: Operation, position: int) -> str:
    """An argument of a function is named as its caller knows it."""
    value = op.operands[position]
    function = next(filter(_is_func, op.ancestors()), None)
    if function and value.op is None and value.block is function.body:
        return f"argument {value.index} of @{function.props['sym_name']}"
    return f"operand {position}"


def _is_func(op: Operation) -> bool:
    return op.name == "func.func"


def _compare(builder: Builder, predicate: str, left: Index, right: Index) -> Value:
    operands = [index_value(builder, left), index_value(builder, right)]
    return builder.value("arith.cmpi", operands, predicate=predicate)


def _require_equal(builder: Builder, left: Index, right: Index, message: str) -> None:
    if left != right:
        builder.op("cf.assert", [_compare(builder, "eq", left, right)], msg=message)


def _check_structured(builder: Builder, op: Operation) -> None:
    shapes = {operand: _sizes(builder, operand) for operand in dict.fromkeys(op.operands)}
    indexed = [
        (f"dimension {axis} of {_name(op, position)}", index, size)
        for position, (operand, map) in enumerate(zip(op.operands, linalg.indexing_maps(op)))
        for axis, (index, size) in enumerate(zip(map.results, shapes[operand]))
    ]
    loops: dict[int, tuple[str, Index]] = {}
    for name, index, size in indexed:
        if index.kind == "dim":
            first, trips = loops.setdefault(index.value, (name, size))
            _require_equal(builder, trips, size, f"the sizes of {first} and {name} disagree")
    ranges = [loops[loop][1] for loop in sorted(loops)]
    for name, index, size in indexed:
        terms = index.linear_terms()[0]
        if index.kind != "dim" and all(term.kind == "dim" for term in terms):
            # An index that is a sum is greatest where each loop that raises it ends.
            ends = [
                dim(i) - 1 if terms.get(dim(i), 1) > 0 else dim(i) * 0 for i in range(len(ranges))
            ]
            last = affine.apply(builder, index.substitute(ends), ranges)
            _require_inside(builder, last, size, ranges, name)


def _require_inside(
    builder: Builder, last: Index, size: Index, counts: Sequence[Index], name: str
) -> None:
    """Unless one of `counts` is zero, so that nothing is accessed."""
    is_fine = _compare(builder, "slt", last, size)
    for count in counts:
        is_fine = builder.value("arith.ori", [is_fine, _compare(builder, "eq", count, 0)])
    builder.op("cf.assert", [is_fine], msg=f"{name} is too small")


def _check_concat(builder: Builder, op: Operation) -> None:
    shapes = [_sizes(builder, operand) for operand in op.operands]
    for axis, (wanted, sizes) in enumerate(zip(op.result.type.shape, zip(*shapes))):
        if axis == op.props["dim"]:
            if wanted is not None:
                message = f"the operands' sizes in dimension {axis} do not add up to {wanted}"
                _require_equal(builder, _reduce(builder, "arith.addi", sizes), wanted, message)
            continue
        first, other = (sizes[0], _name(op, 0)) if wanted is None else (wanted, "the result")
        for position, size in enumerate(sizes):
            message = f"the sizes of {other} and {_name(op, position)} disagree in dimension {axis}"
            _require_equal(builder, first, size, message)


def _reduce(builder: Builder, name: str, sizes: Sequence[Index]) -> Value:
    values = [index_value(builder, size) for size in sizes]
    return functools.reduce(lambda left, right: builder.value(name, [left, right]), values)


def _check_expansion(builder: Builder, op: Operation) -> None:
    parts = merge(op.props["static_output_shape"], op.group("output_shape"))
    groups = zip(op.props["reassociation"], _sizes(builder, op.operands[0]))
    for axis, (group, size) in enumerate(groups):
        if not all(isinstance(entry, int) for entry in (size, *(parts[i] for i in group))):
            message = f"dimension {axis} of {_name(op, 0)} does not split into the new sizes"
            product = _reduce(builder, "arith.muli", [parts[i] for i in group])
            _require_equal(builder, product, size, message)


def _check_slice(position: int, builder: Builder, op: Operation) -> None:
    """In a loop, a slice is an access like any other, and those are not checked."""
    whole, box = op.operands[position], Slice.of(op)
    if op.parent_op is None or not _is_func(op.parent_op):
        return
    for axis, (size, offset, count, stride) in enumerate(zip(_sizes(builder, whole), *box)):
        if isinstance(size, Value) and isinstance(stride, int):
            last = affine.apply(builder, dim(0) + (dim(1) - 1) * max(stride, 0), [offset, count])
            name = f"dimension {axis} of {_name(op, position)}"
            _require_inside(builder, last, size, box.sizes, name)


_CHECKS: dict[str, Callable[[Builder, Operation], None]] = {
    "tensor.concat": _check_concat,
    "tensor.expand_shape": _check_expansion,
    "tensor.extract_slice": functools.partial(_check_slice, 0),
    "tensor.insert_slice": functools.partial(_check_slice, 1),
}
