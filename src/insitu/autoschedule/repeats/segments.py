"""Cuts a function into segments between which nothing would fuse, and finds the equal ones.

One schedule has to be right for all of a group, and the schedule looks beyond the ops that it
rewrites. So segments are equal only if it can learn the same of their inputs:

1. Inputs that differ are weights, or tensors of whose elements nothing is known.
2. Those have the same sizes, as formulas.
3. Any other input is the same value in all.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence

from ...analysis.dying import has_own_storage, is_read_only
from ...analysis.effects import is_pure
from ...analysis.indices import Prover
from ...analysis.indices.shapes import same_shape
from ...dialects import arith, linalg, tensor
from ...ir import (
    ELEMENTWISE,
    FOR_LOOP,
    INDEX,
    INSERTION,
    SHAPE_QUERY,
    BaseMemRefType,
    Block,
    FloatType,
    IntegerType,
    Operation,
    TensorType,
    Value,
)
from ...ir.bodies import outer_values
from ...ir.loops import Extent, carried_by
from ...ir.views import view_chain
from ...schedule.fuse_elementwise import computes_nothing
from ...schedule.nest import Nest
from ...schedule.pack import constant_behind
from ...simplify.sharing import Fragment, Policy, fragment_of
from ...targets import Costs
from ..equal_weights import is_large_weight
from ..footprint import MOST_USES, MOST_VIEWS, size_in_bytes, storage_of
from ..panels import is_shared
from ..reductions import reduction_before
from ..registers import MOST_PROMOTED_BYTES
from ..rows import chain_before

# What they are given may be computed right where they put it.
_PLACING = ("tensor.pad", "tensor.concat")
_MOST_READS = 64  # Of an input that may be overwritten, so that the pass stays linear.


def _is_fixed(op: Operation) -> bool:
    """Whether it makes a weight, a blank or a size. Such ops belong to no segment."""
    if op.name in ("arith.constant", "tensor.empty"):
        return True
    if op.name in tensor.REASSOCIATIONS:
        return constant_behind(op.result) is not None
    if op.has(SHAPE_QUERY):
        return op.operands[0].op is None
    values = (*op.operands, *op.results)
    return bool(values) and not op.regions and all(v.type is INDEX for v in values) and is_pure(op)


class Segments:
    def __init__(self, block: Block, costs: Costs) -> None:
        self._block, self._costs = block, costs
        self._fixed: set[Operation | None] = set()
        self._ops: list[Operation] = []
        for op in block.ops[:-1]:
            if _is_fixed(op) and (op.has(SHAPE_QUERY) or all(map(self._is_ready, op.operands))):
                self._fixed.add(op)
            else:
                self._ops.append(op)
        self._policy = Policy(self._is_repeated, _may_vary, lambda op: False)

    def _is_ready(self, value: Value) -> bool:
        return value.op is None or value.op in self._fixed

    def _is_repeated(self, value: Value) -> bool:
        """Weights and sizes are inputs."""
        op = value.op
        if op is None or op not in self._fixed:
            return False
        if op.name == "arith.constant":
            return not _is_weight(value)
        return isinstance(value.type, TensorType)

    def fragment(self, ops: Sequence[Operation]) -> Fragment | None:
        """None if the schedule has taken one of the ops away."""
        return fragment_of(ops, self._policy) if all(op.parent for op in ops) else None

    def hoist_others(self, ops: Sequence[Operation]) -> None:
        """Leave nothing between the ops."""
        op, members = ops[0].next if len(ops) > 1 else None, set(ops)
        while op is not None and op is not ops[-1]:
            between = op
            op = op.next
            if between not in members:
                between.move_before(ops[0])

    def groups(self) -> list[list[Fragment]]:
        """Of at least two, each in the order of the block."""
        alike: dict[Hashable, list[Sequence[Operation]]] = {}
        for ops in self._segments():
            outline = tuple((op.name, *(value.type for value in op.results)) for op in ops)
            alike.setdefault(outline, []).append(ops)
        candidates = [ops for same in alike.values() if len(same) > 1 for ops in same]
        sizes = self._sizes() if candidates else {}
        groups: dict[Hashable, list[Fragment]] = {}
        for fragment in filter(None, map(self.fragment, candidates)):
            if _can_outline(fragment):
                own = {*fragment.inside, *fragment.repeated}
                known = (self._known(v, fragment, own, sizes.get(v)) for v in fragment.inputs)
                groups.setdefault((fragment.key, *known), []).append(fragment)
        return [group for group in groups.values() if len(group) > 1]

    def _segments(self) -> Iterator[Sequence[Operation]]:
        ops, start = self._ops, len(self._ops)
        positions = {op: position for position, op in enumerate(ops)}
        chained: set[Operation] = set()
        ends = [start]
        for position, op in reversed(list(enumerate(ops))):
            tied = list(_tied_to(op))
            if op not in chained and linalg.is_structured(op) and op.results:
                nest = Nest(op)
                chained.update(chain := chain_before(nest, self._costs))
                reduction = reduction_before(nest, lambda _: True)
                tied += [*chain, *([reduction.op] if reduction else [])]
            start = min([start, position, *(positions.get(other, position) for other in tied)])
            if start == position:
                ends.append(position)
        ends.reverse()
        return filter(None, (_own(ops[low:high]) for low, high in itertools.pairwise(ends)))

    def _sizes(self) -> dict[Value, Hashable]:
        """Read in order, so that no chain of sizes is too long to be followed."""
        prover, found = Prover(), dict[Value, Hashable]()
        for value in (*self._block.args, *(v for op in self._block.ops for v in op.results)):
            if _is_tensor(value) and not value.type.is_static:
                if initial := _updated_by_loop(value):
                    for axis in range(value.type.rank):
                        prover.assign(Extent(value, axis), prover.size(initial, axis))
                found[value] = tuple(prover.size(value, axis) for axis in range(value.type.rank))
        return found

    def _known(
        self, value: Value, fragment: Fragment, own: set[Operation], sizes: Hashable
    ) -> Hashable:
        if _is_weight(value):
            assert value.op is not None
            # One that others read too has to be packed as they pack it.
            is_free = is_shared(value) or not is_large_weight(value, self._costs)
            is_free = is_free or all(user in own for user, _ in value.uses)
            return frozenset(value.op.attrs.items()) if is_free else value
        if not _is_opaque(value):
            return value
        first = fragment.ops[0]
        return sizes, may_overwrite(value, fragment), has_own_storage(value, first)


def may_overwrite(value: Value, fragment: Fragment) -> bool:
    last = fragment.ops[-1]

    def is_over(user: Operation) -> bool:
        outer = user.ancestor_in(last.block)
        return user.has(SHAPE_QUERY) or (outer is not None and not last.is_before(outer))

    is_known = len(value.uses) <= _MOST_READS and not is_read_only(value)
    return is_known and all(is_over(user) for user, _ in value.uses)


def _updated_by_loop(value: Value) -> Value | None:
    """The tensor that a loop starts from, if each trip only updates it."""
    if (loop := value.defined_by("scf.for")) is None:
        return None
    initial, argument, yielded, _ = carried_by(loop)[value.index]
    earlier: Value | None = yielded
    while earlier is not None and earlier is not argument and loop.defines(earlier):
        earlier = same_shape(earlier) or _updated_by_loop(earlier)
    return initial if earlier is argument else None


def _is_tensor(value: Value) -> bool:
    return isinstance(value.type, TensorType)


def _own(ops: Sequence[Operation]) -> list[Operation]:
    """Without the reshapes of inputs. Callers know best which buffers those are."""
    own: dict[Operation | None, None] = {}
    for op in ops:
        if op.name not in tensor.REASSOCIATIONS or any(v.op in own for v in op.operands):
            own[op] = None
    return list(filter(None, own))


def _is_weight(value: Value) -> bool:
    is_numbers = _is_tensor(value) and isinstance(value.type.element, FloatType | IntegerType)
    return is_numbers and constant_behind(value) is value and arith.uniform(value) is None


def _is_opaque(value: Value) -> bool:
    """Whether it is a whole buffer of its own, which only running the program can fill."""
    for _ in range(MOST_VIEWS):
        if not _is_tensor(value) or (op := value.op) is None:
            return _is_tensor(value)
        if op.name not in tensor.REASSOCIATIONS:
            if linalg.is_structured(op):
                return bool(linalg.inputs(op)) and not _only_spreads(op)
            return op.has(FOR_LOOP) or op.name in ("func.call", "tensor.concat")
        value = op.operands[0]
    return False


def _only_spreads(op: Operation) -> bool:
    """A fill or a broadcast, which the schedule may repeat in its reader."""
    return computes_nothing(op) and not all(m.is_permutation for m in linalg.indexing_maps(op))


def _tied_to(op: Operation) -> Iterator[Operation]:
    """The producers that the schedule or the bufferizer may treat together with it.
    One that many ops read is stored for them."""
    is_placing = op.name in _PLACING or op.has(INSERTION)
    written = linalg.outputs(op) if linalg.is_structured(op) else ()
    for value in outer_values(op) if op.regions else op.operands:
        is_tied = is_placing or value in written or not _is_opaque(value)
        if is_tied or size_in_bytes(value) <= MOST_PROMOTED_BYTES:
            for seen in itertools.islice(view_chain(value), MOST_VIEWS):
                if seen.op is None or len(seen.uses) > MOST_USES // 2:
                    break
                yield seen.op


def _may_vary(op: Operation, number: Value) -> bool:
    """Scales and zero points of elementwise ops. No choice depends on those."""
    owner = op.parent_op
    if owner is None or not linalg.is_structured(owner) or not op.has(ELEMENTWISE):
        return False
    if "reduction" in linalg.iterator_types(owner):
        return False
    if isinstance(number.type, FloatType):
        return op.name.startswith("arith.")
    return isinstance(number.type, IntegerType) and op.name in ("arith.addi", "arith.subi")


def _can_outline(fragment: Fragment) -> bool:
    values = (value for op in fragment.inside for value in (*op.operands, *op.results))
    return (
        0 < len(fragment.outputs) == len(set(map(storage_of, fragment.outputs)))
        and all(map(_is_opaque, fragment.outputs))
        and any(map(linalg.is_structured, fragment.inside))
        and not any(op.name.startswith(("func.", "bufferization.")) for op in fragment.inside)
        and not any(isinstance(value.type, BaseMemRefType) for value in values)
    )
