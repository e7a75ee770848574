"""Turns dynamic sizes that disagree into an error, before a loop can run past a buffer."""

from __future__ import annotations

from ..dialects import affine, linalg
from ..dialects.common.shapes import sizes_by
from ..dialects.common.slices import Index, index_value
from ..ir import Builder, MemRefType, Operation, TensorType, Value
from ..ir.affine import dim


def check_dynamic_sizes(module: Operation) -> None:
    for op in module.walk():
        if linalg.is_structured(op) and not all(v.type.is_static for v in op.operands):
            _check_structured(op)


def _sizes(builder: Builder, operand: Value) -> list[Index]:
    if not isinstance(operand.type, TensorType | MemRefType):
        return []
    query = "tensor.dim" if isinstance(operand.type, TensorType) else "memref.dim"
    return sizes_by(query, builder, operand)


def _check_structured(op: Operation) -> None:
    builder = Builder.before(op)

    def compare(predicate: str, left: Index, right: Index) -> Value:
        operands = [index_value(builder, left), index_value(builder, right)]
        return builder.value("arith.cmpi", operands, predicate=predicate)

    indexed = [
        (f"dimension {axis} of operand {position}", index, size)
        for position, (operand, map) in enumerate(zip(op.operands, linalg.indexing_maps(op)))
        for axis, (index, size) in enumerate(zip(map.results, _sizes(builder, operand)))
    ]
    loops: dict[int, tuple[str, Index]] = {}
    for name, index, size in indexed:
        if index.kind == "dim":
            first, trips = loops.setdefault(index.value, (name, size))
            if trips != size:
                message = f"'{op.name}': the sizes of {first} and {name} disagree"
                builder.op("cf.assert", [compare("eq", trips, size)], msg=message)
    ranges = [loops[loop][1] for loop in sorted(loops)]
    for name, index, size in indexed:
        terms = index.linear_terms()[0]
        if index.kind != "dim" and all(term.kind == "dim" for term in terms):
            # An index that is a sum is greatest where each loop that raises it ends.
            ends = [
                dim(i) - 1 if terms.get(dim(i), 1) > 0 else dim(i) * 0 for i in range(len(ranges))
            ]
            is_fine = compare("slt", affine.apply(builder, index.substitute(ends), ranges), size)
            for trips in ranges:
                is_fine = builder.value("arith.ori", [is_fine, compare("eq", trips, 0)])
            builder.op("cf.assert", [is_fine], msg=f"'{op.name}': {name} is too small")
