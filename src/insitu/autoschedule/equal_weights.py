"""Finds the constants that hold one weight in different orders, and lets their readers share one.

    matmul(%x, %table_transposed)    =>    generic(%x, %table), with its indexing map permuted

Exporters fold transposes, as precomputing does, so weights are matched by their elements.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from ..dialects import arith, linalg, tensor
from ..interpret.values import Array
from ..ir import AffineMap, Builder, DenseAttr, Operation, TensorType, Value
from ..ir.blobs import Content
from ..ir.core import Use
from ..schedule.nest import Nest
from ..schedule.pack import constant_array, constant_behind, with_operand
from ..schedule.shaped import erase_unused, replace
from ..targets import Costs
from .footprint import is_operand_of, size_in_bytes

# These bound the time and the memory of comparing.
_MOST_AXES = 5  # Of a tensor whose permutations are tried.
_MOST_ORDERS = 4  # Of one weight, that are tried as the one to keep.
_SAMPLES = 64  # Elements that are compared first.
_CHUNK = 1 << 18  # Elements that are compared at once.


def weight_groups(module: Operation, costs: Costs) -> list[list[Value]]:
    """The large constants, together if they seem to have the same elements in some order.
    Each reader of a small one has the layout that suits it best."""
    alike: dict[object, list[Value]] = {}
    for op in module.walk():
        if op.name == "arith.constant" and is_large_weight(op.result, costs):
            type = op.result.type
            alike.setdefault((type.element, type.element_count), []).append(op.result)
    groups: dict[object, list[Value]] = {}
    for key, constants in alike.items():
        for constant in constants:
            checksum = _checksum(_bits(constant)) if len(constants) > 1 else 0
            groups.setdefault((key, checksum), []).append(constant)
    return list(groups.values())


def is_large_weight(value: Value, costs: Costs) -> bool:
    return bool(constant_behind(value)) and size_in_bytes(value) >= 4 * costs.negligible_bytes


def readers(constant: Value) -> Iterator[Use]:
    """Its uses, through reshapes."""
    pending = [constant]
    while pending:
        for user, position in pending.pop().uses:
            if user.name in tensor.REASSOCIATIONS:
                pending.append(user.result)
            else:
                yield user, position


def is_lookup(use: Use) -> bool:
    return use[0].name == "tensor.extract"


def unify(constants: Sequence[Value]) -> list[list[Value]]:
    """Rewrite the readers of a group to read one order, if one suits them all. Returns the
    constants that are then read, together if their bytes are equal."""
    orders: dict[object, list[Value]] = {}
    for constant in constants:
        orders.setdefault(_data(constant), []).append(constant)
    if len(orders) == 1:
        return [list(constants)]
    uses = [use for constant in constants for use in readers(constant)]
    # A lookup is quickest along rows, so the order that it reads is tried first.
    kept = sorted(orders.values(), key=lambda same: not any(map(is_lookup, readers(same[0]))))
    for same in kept[:_MOST_ORDERS]:
        moved = [(op, at) for op, at in uses if constant_behind(op.operands[at]) not in same]
        if (permutations := _permutations(moved, same[0])) is not None:
            return [[*same, *_read_from(same[0], permutations)]]
    return kept


def _data(constant: Value) -> Content:
    assert constant.op is not None
    return Content(constant.op.props["value"].data)


def _bits(value: Value) -> Array:
    """So that NaNs are equal, and zeros of different signs are not."""
    array = constant_array(value)
    return array.view(f"u{array.itemsize}")


def _checksum(bits: Array) -> int:
    """The same for any order of the elements."""
    return int(bits.sum(dtype=np.uint64))


def _permutations(uses: Sequence[Use], kept: Value) -> dict[Value, tuple[int, ...]] | None:
    """For each tensor that is read, the order of its axes in which it has the bytes of `kept`."""
    if not all(is_lookup(use) or is_operand_of("inputs", *use) for use in uses):
        return None
    found, wanted = dict[Value, tuple[int, ...]](), _bits(kept)
    for value in dict.fromkeys(op.operands[position] for op, position in uses):
        bits = _bits(value)
        orders = itertools.permutations(range(bits.ndim)) if bits.ndim <= _MOST_AXES else ()
        order = next((o for o in orders if _are_equal(bits.transpose(o), wanted)), None)
        if order is None:
            return None
        found[value] = order
    return found


def _are_equal(left: Array, right: Array) -> bool:
    """In row-major order. A few samples settle most cases, and no large temporary is made."""
    samples = slice(None, None, left.size // _SAMPLES + 1)
    if not np.array_equal(left.flat[samples], right.flat[samples]):
        return False
    right, rows = right.reshape(left.shape), max(_CHUNK * len(left) // left.size, 1)
    parts = (slice(start, start + rows) for start in range(0, len(left), rows))
    return all(np.array_equal(left[part], right[part]) for part in parts)


def _read_from(kept: Value, permutations: dict[Value, tuple[int, ...]]) -> list[Value]:
    """Returns the constants that it makes. They have the bytes of `kept`, in their own shapes."""
    assert kept.op is not None
    made, data = [], kept.op.props["value"].data
    for value, order in permutations.items():
        assert value.op is not None
        type = TensorType([value.type.shape[axis] for axis in order], value.type.element)
        made.append(arith.constant(Builder.before(value.op), DenseAttr(data, type)))
        while use := next((u for u in value.uses if u[0].name not in tensor.REASSOCIATIONS), None):
            op, position = use
            if linalg.is_structured(op):
                map = (nest := Nest(op)).maps[position]
                exprs = [map.results[axis] for axis in order]
                with_operand(nest, position, made[-1], AffineMap(map.dim_count, 0, exprs))
            else:
                indices = [op.operands[1 + axis] for axis in order]
                replace(op, [Builder.before(op).value("tensor.extract", [made[-1], indices])])
        erase_unused([value])
    return made
