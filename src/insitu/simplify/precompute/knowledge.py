"""The values that are known at compile time, and how much work may go into finding more."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ... import interpret, ir
from ...analysis.effects import is_pure
from ...dialects import arith, linalg
from ...ir import Builder, DenseAttr, FloatType, IndexType, IntegerType, Operation, Type, Value
from ...ir.bodies import outer_values

Array = np.ndarray[Any, np.dtype[Any]]

# A new constant may be so many bytes larger than those it is computed from.
_ALLOWED_GROWTH = 16 << 10
# In a microcontroller's flash, for what is read once: about the size of the code that computes it.
_GROWTH_IN_FLASH = 256
# In operations on one element. They keep compile time linear in the size of the program.
_WORK_FOR_ANY_PROGRAM = 1 << 25
_WORK_FOR_EACH_BYTE = 8
# A table is a costly function of only constants and indices: sin(position[i] * frequency[j]).
# Reading one is several times quicker than computing it, so it may be larger than its sources.
MOST_TABLE_BYTES = 1 << 20
_MOST_BYTES_IN_A_PROGRAM = 8 << 20
_COSTLY = frozenset(
    f"math.{name}"
    for name in """
    acos acosh asin asinh atan atan2 atanh cbrt cos cosh erf erfc exp exp2 expm1 log log10 log1p
    log2 powf sin sinh tan tanh
    """.split()  # noqa: SIM905
)


def is_plain_tensor(type: Type) -> bool:
    is_dense = isinstance(type, ir.TensorType) and type.encoding is None and type.is_static
    return is_dense and isinstance(type.element, FloatType | IntegerType | IndexType)


def can_be_constant(type: Type) -> bool:
    if isinstance(type, IntegerType):
        return not type.signedness
    return isinstance(type, FloatType | IndexType) or is_plain_tensor(type)


def compact(array: Array) -> Array:
    """With size 1 along each axis that only repeats."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def stored_bytes(arrays: Iterable[Array]) -> int:
    return sum(compact(array).nbytes for array in arrays)


def _size_of(constant: Operation) -> int:
    value = constant.props["value"]
    if isinstance(value, ir.DenseResourceAttr):
        return len(value.resource.data or b"")
    return len(value.data) if type(value) is DenseAttr else 0


class Knowledge:
    def __init__(self, ops: Sequence[Operation], stores_tables: bool, in_flash: bool) -> None:
        self.changed, self._in_flash = False, in_flash
        fixed = _on_constants(ops)
        self.table_makers = table_makers(fixed) if stores_tables else set()
        self.read_once = _read_once(fixed)
        # Results of ops that stay: splats, broadcasts and views. Repeats have a stride of 0.
        self._views: dict[Value, Array] = {}
        size = sum(_size_of(op) for op in ops if op.name == "arith.constant")
        self._work_left = _WORK_FOR_ANY_PROGRAM + _WORK_FOR_EACH_BYTE * size

    def has(self, value: Value) -> bool:
        is_constant = arith.constant_attr(value) is not None and can_be_constant(value.type)
        return is_constant or value in self._views

    def __getitem__(self, value: Value) -> Array:
        attribute = arith.constant_attr(value)
        return self._views[value] if attribute is None else interpret.from_attribute(attribute)

    def allowed_bytes(self, op: Operation, sources: Iterable[Array]) -> int:
        """The most that may be stored for what the op computes from them."""
        is_tight = self._in_flash and op in self.read_once
        usual = stored_bytes(sources) + (_GROWTH_IN_FLASH if is_tight else _ALLOWED_GROWTH)
        return max(usual, MOST_TABLE_BYTES) if op in self.table_makers else usual

    def affords(self, work: int) -> bool:
        """If so, the work counts as done."""
        if work > self._work_left:
            return False
        self._work_left -= work
        return True

    def note(self, op: Operation, results: Sequence[Array]) -> None:
        self._views.update(zip(op.results, results))

    def replace(self, op: Operation, results: Sequence[Array]) -> None:
        attributes = [interpret.to_attribute(a, v.type) for a, v in zip(results, op.results)]
        builder = Builder.before(op)
        self.retire(op, [arith.constant(builder, attribute) for attribute in attributes])

    def retire(self, op: Operation, values: Sequence[Value]) -> None:
        """What only `op` used goes at once, so that no two forms of all the weights coexist."""
        self.changed = True
        pending = [value for inner in op.walk() for value in inner.operands]
        op.replace_with(values)
        while pending:
            value = pending.pop()
            source = value.op
            if source is None or source.parent is None or not self.has(value):
                continue
            if not any(result.uses for result in source.results) and is_pure(source):
                pending += source.operands
                source.erase()
                for result in source.results:
                    self._views.pop(result, None)


def _on_constants(ops: Sequence[Operation]) -> list[Operation]:
    """Those that depend on nothing else. Definitions come first."""
    found, fixed = [], set[Value]()
    for op in ops:
        is_plain = op.name.startswith(("arith.", "tensor.", "linalg.")) and op.results
        if is_plain and fixed.issuperset(outer_values(op)):
            found.append(op)
            fixed.update(op.results)
    return found


def _read_once(fixed: Sequence[Operation]) -> set[Operation]:
    """Those whose results stay wide on their way into elementwise ops that run anyway, and that
    read each element once. They fuse into those, so the narrow constant alone need be stored."""
    known, found = set(fixed), set[Operation]()

    def reads_once(user: Operation, position: int) -> bool:
        if not linalg.is_structured(user) or (user in known and user not in found):
            return False
        maps = linalg.indexing_maps(user)
        return maps[position].is_permutation and maps[-1].is_permutation

    for op in reversed(fixed):
        if not linalg.is_structured(op) or len(op.results) != 1:
            continue
        is_wide = is_plain_tensor(type := op.result.type) and ir.bit_width(type.element) >= 32
        if is_wide and all(reads_once(*use) for use in op.result.uses):
            found.add(op)
    return found


def table_makers(fixed: Sequence[Operation]) -> set[Operation]:
    """The ops that make a table, and all that they depend on."""
    pending, room = [], _MOST_BYTES_IN_A_PROGRAM
    for op in fixed:
        if 0 < (size := _table_bytes(op)) <= min(room, MOST_TABLE_BYTES):
            pending.append(op)
            room -= size
    makers = set(pending)
    while pending:
        found = {value.op for value in outer_values(pending.pop()) if value.op} - makers
        makers |= found
        pending += found
    return makers


def _table_bytes(op: Operation) -> int:
    """0 if the op makes no table."""
    if not linalg.is_structured(op) or not any(inner.name in _COSTLY for inner in op.body.ops):
        return 0
    if not all(result.type.is_static for result in op.results):
        return 0
    return sum(v.type.element_count * ir.byte_size(v.type.element) for v in op.results)
