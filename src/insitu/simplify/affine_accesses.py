"""Which affine loads and stores may meet in one cell, and the loads that need not be made."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from ..analysis.effects import own_effects
from ..analysis.indices import Linear, LinearForms
from ..dialects import func
from ..ir import ALLOCATION, Block, MemRefType, Operation, Value
from ..ir.layouts import is_contiguous
from ..ir.symbols import lookup
from ..ir.views import view_source

ACCESSES = ("affine.load", "affine.store")
_OUTSIDE = "the caller's memory"


class Storages:
    def __init__(self, distinct_arguments: bool) -> None:
        self._distinct_arguments = distinct_arguments
        self._storages: dict[Value, Hashable] = {}

    def of(self, buffer: Value) -> Hashable:
        """Equal for buffers that may overlap. None if that could be any."""
        views = []
        while buffer not in self._storages and (source := view_source(buffer)) is not None:
            views.append(buffer)
            buffer = source
        storage = self._storages[buffer] if buffer in self._storages else self._origin(buffer)
        self._storages.update(dict.fromkeys((buffer, *views), storage))
        return storage

    def _origin(self, buffer: Value) -> Hashable:
        if (op := buffer.op) is not None:
            if op.name == "memref.get_global":
                symbol = lookup(op, op.props["name"])
                return symbol if symbol and symbol.props["constant"] else _OUTSIDE
            return buffer if op.has(ALLOCATION) else None
        owner = buffer.block.parent_op
        if owner is None or owner.name != "func.func" or buffer.block is not owner.body:
            return None
        is_apart = "llvm.noalias" in func.argument_attributes(owner)[buffer.index]
        return buffer if is_apart or self._distinct_arguments else _OUTSIDE


def carrying_loops(nest: Sequence[Operation], storages: Storages) -> list[list[Operation]]:
    """For each storage that a perfect nest writes: the loops of which two trips may meet there."""
    touches: dict[Hashable, list[tuple[Operation, Value]]] = {}
    written: set[Hashable] = set()
    for op in nest[0].walk():
        effects = own_effects(op)
        changed = effects.writes + effects.frees
        for buffer in effects.reads + changed:
            touches.setdefault(storages.of(buffer), []).append((op, buffer))
        written.update(map(storages.of, changed))
        if effects.unknown or None in touches:
            return [list(nest)]
    shared = (s for s in written if not (isinstance(s, Value) and nest[0].defines(s)))
    told = (_counters_told_by(touches[storage], nest[0]) for storage in shared)
    return [[loop for loop in nest if loop.body.args[0] not in counters] for counters in told]


def _counters_told_by(touches: Sequence[tuple[Operation, Value]], outer: Operation) -> set[object]:
    """Those whose value follows from the cell, since all accesses have one index of just them."""
    buffer, forms = touches[0][1], LinearForms()
    # In a view made inside the loop, or one that overlaps itself, indices do not name cells.
    if outer.defines(buffer) or not isinstance(buffer.type, MemRefType):
        return set()
    if not is_contiguous(buffer.type) or any(
        op.name not in ACCESSES or other is not buffer for op, other in touches
    ):
        return set()
    told: set[object] = set()
    indices = (forms.of_map(op.props["map"], op.group("indices")) for op, _ in touches)
    for first, *others in zip(*indices):
        if len(moving := _moving_terms(first, outer)) == 1 and all(x == first for x in others):
            told.update(moving)
    return told


def _moving_terms(form: Linear, outer: Operation) -> list[object]:
    return [term for term in form.terms if not isinstance(term, Value) or outer.defines(term)]


def forward_accesses(root: Operation, distinct_arguments: bool) -> None:
    """Within each block, while nothing else may have written the cell.

    affine.store %x, %m[%i]    =>    affine.store %x, %m[%i]
    use(affine.load %m[%i])          use(%x)
    """
    storages = Storages(distinct_arguments)
    for op in root.walk():
        for block in (block for region in op.regions for block in region.blocks):
            _forward(block, storages)


def _forward(block: Block, storages: Storages) -> None:
    known: dict[Hashable, dict[object, Value]] = {}  # By storage, and then by cell.
    for op in block.ops:
        if op.name not in ACCESSES:
            effects = own_effects(op)
            if op.regions or effects.unknown or effects.writes or effects.frees:
                known.clear()
            continue
        storage = storages.of(buffer := op.operand("memref"))
        cell = buffer, op.props["map"], *op.group("indices")
        if op.name == "affine.store":
            known = {} if storage is None else known
            known.pop(None, None)
            known[storage] = {cell: op.operands[0]}
        elif (value := known.setdefault(storage, {}).setdefault(cell, op.result)) is not op.result:
            op.replace_with([value])
