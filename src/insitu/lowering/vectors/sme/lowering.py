"""Rewrites the vectors that registers cannot hold into arm_sme ops and one-dimensional ones.

%l = transpose(broadcast %a); %r = broadcast %b
%s = %acc + %l * %r : <[4]x[4]>   =>   %s = arm_sme.outerproduct %a, %b acc(%acc)
"""

from __future__ import annotations

from collections.abc import Sequence

from ....dialects import arm_sme, vector
from ....dialects.common.slices import index_value
from ....dialects.vector.building import transpose
from ....dialects.vector.types import dimensions
from ....ir import ISOLATED, LOOP, RUNS_ONCE, TERMINATOR, Block, Builder, Operation, Value
from ....targets import Target
from ..matching import values_of
from ..moves import AXIS_MOVES, followed_axes
from ..reductions import REDUCTIONS
from . import nodes
from .expressions import EXPRESSIONS
from .nodes import At, Node, Unlowerable, is_expression
from .products import Products
from .storage import Storage, fits_no_tiles
from .transfers import ACCESSES, Transfer

_LARGEST_TREE = 200
_LOOK_THROUGH_DEPTH = 5
_MOST_WAYS = 4  # Terms that one instruction sums.
# Ops on ordinary vectors that are cheap to recompute, and may hide a product's factors or masks.
_TRANSPARENT = frozenset(
    {"arith.constant", "arith.extf", "arith.extsi", "arith.extui", "ub.poison"}
    | {*AXIS_MOVES, "vector.extract", "vector.create_mask"}
)
_LOWERED_ELSEWHERE = frozenset(
    {f"vector.{name}" for name in ("constant_mask", "mask", "print", "scan", "set_vl", "yield")}
    | {*REDUCTIONS}
)
_SUMS = frozenset({"arith.addf", "arith.addi", "arith.select", "vector.fma"})


def _carries_values(op: Operation) -> bool:
    """Whether the op is structured control flow, or yields to that."""
    owner = op.parent_op if op.has(TERMINATOR) and not op.successors else op
    return bool(owner and (owner.has(LOOP) or owner.has(RUNS_ONCE)) and not owner.has(ISOLATED))


def _touches_tiles(op: Operation) -> bool:
    return any(nodes.needs_tiles(value.type) for value in (*op.operands, *op.results))


def needs_length(op: Operation) -> bool:
    """Whether the op can be compiled only once `vscale` is fixed."""
    if any(fits_no_tiles(result.type) for result in op.results):
        return True
    if not _touches_tiles(op):
        return False
    if op.name in ("vector.shape_cast", "vector.bitcast"):
        return EXPRESSIONS[op.name](op, nodes.held) is None
    is_known = op.name in EXPRESSIONS or op.name in ACCESSES or op.name in _LOWERED_ELSEWHERE
    return op.name.startswith("vector.") and not is_known


class Lowering:
    """Of one function, whose blocks come after those that dominate them."""

    def __init__(self, target: Target, strict_fp: bool) -> None:
        self.products = Products(target, strict_fp)
        self.nodes: dict[Value, Node] = {}
        self.unfinished: set[Value] = set()  # Sums of products that their user may extend.
        self.replaced: list[Operation] = []
        self.widened: list[tuple[Operation | Block, list[int]]] = []  # Where old values remain.

    def run(self, ops: Sequence[Operation]) -> None:
        for op in ops:
            if not any(is_expression(value.type) for value in values_of(op)):
                continue
            try:
                self._lower(op)
            except Unlowerable as error:
                way_out = " unless the vector length is given" * needs_length(op)
                raise op.error(f"cannot be compiled for SME{way_out}: {error}") from None
        for op in reversed(self.replaced):
            op.erase()
        for owner, positions in self.widened:
            (owner.erase_args if isinstance(owner, Block) else owner.erase_results)(positions)

    def node(self, value: Value, depth: int = _LOOK_THROUGH_DEPTH) -> Node:
        if value in self.nodes:
            return self.nodes[value]
        op = value.op
        found = None
        if op and depth and op.name in _TRANSPARENT and (value.type.rank or not op.operands):
            found = EXPRESSIONS[op.name](op, lambda operand: self.node(operand, depth - 1))
        return found or nodes.held(value)

    def _parts(self, builder: Builder, value: Value) -> list[Value]:
        return Storage(value.type).compute(builder, self.node(value), self.products)

    def _lower(self, op: Operation) -> None:
        if _carries_values(op):
            self._carry(op)
        elif op.results and op.results[0] in self.nodes:  # Along with the read of its words.
            self.replaced.append(op)
        elif chain := _into_words(op):
            words = self._read(Builder.before(op), op, chain)
            self.nodes.update({link.result: words for link in chain})
            self.replaced.append(op)
        elif op.name.startswith("arm_sme."):
            self._on_tiles(op)
        else:
            if op.name in ACCESSES and _touches_tiles(op):
                node = self._transfer(Builder.before(op), op)
            elif op.name == "vector.insert" and _touches_tiles(op):
                node = self._insert(Builder.before(op), op)
            elif op.name not in EXPRESSIONS or (node := self._expression(op)) is None:
                self._keep(op)
                return
            if node is not None:
                self._define(op, node)
            self.replaced.append(op)

    def _expression(self, op: Operation) -> Node | None:
        node = EXPRESSIONS[op.name](op, self.node)
        sums = [value for value in op.operands if value in self.unfinished]
        if node is None or not sums:
            return node
        # A sum that this op does not extend would be computed row by row, as a part of `node`.
        # A select adds no term: it masks the last one.
        kept = self._count_terms(op.result, node) - (op.name != "arith.select")
        for value in sums:
            if len(sums) > 1 or kept < self._count_terms(value, self.nodes[value]):
                self._compute(Builder.before(op), value, self.nodes[value])
        return EXPRESSIONS[op.name](op, self.node)

    def _keep(self, op: Operation) -> None:
        """Code generation takes any op on vectors that have only one scalable dimension."""
        builder = Builder.before(op)
        for value in (*op.operands, *op.results):
            if nodes.needs_tiles(value.type):
                raise Unlowerable(f"it has no form for '{value.type}', which lies in tiles")
        for position, operand in enumerate(op.operands):
            if operand in self.nodes:
                storage, (rows,) = Storage(operand.type), self._parts(builder, operand)
                order = map((storage.fixed + storage.scalable).index, range(operand.type.rank))
                op.set_operand(position, transpose(builder, rows, list(order)))

    def _define(self, op: Operation, node: Node) -> None:
        builder, result = Builder.before(op), op.result
        if not is_expression(result.type):
            (part,) = Storage(result.type).compute(builder, node, self.products)
            if part.type is not result.type:  # It has rank 0.
                part = builder.value("vector.broadcast", [part], result.type)
            result.replace_uses(part)
            return
        self.nodes[result], count = node, self._count_terms(result, node)
        # Products wait for those that may follow, since one instruction can sum several.
        if count % _MOST_WAYS and _feeds_a_sum(result):
            self.unfinished.add(result)
        elif count or nodes.size(node) > _LARGEST_TREE:
            self._compute(builder, result, node)

    def _compute(self, builder: Builder, value: Value, node: Node) -> None:
        storage = Storage(value.type)
        self.nodes[value] = storage.node(storage.compute(builder, node, self.products))

    def _count_terms(self, value: Value, node: Node) -> int:
        """How many outer products the node ends with."""
        flags = [flag for _, flag in dimensions(value.type)]
        if sum(flags) != 2:
            return 0
        axes = iter(nodes.along(0, 1))
        plane = nodes.remap(node, [next(axes) if flag else At(0) for flag in flags])
        return len(self.products.split(plane)[1])

    def _carry(self, op: Operation) -> None:
        """Among operands, block arguments and results, the parts of expressions come last."""
        builder = Builder.before(op)
        parts = [p for v in op.operands if is_expression(v.type) for p in self._parts(builder, v)]
        op.set_operands([*(v for v in op.operands if not is_expression(v.type)), *parts])
        owners: list[Operation | Block] = [op, *(r.blocks[0] for r in op.regions if r.blocks)]
        for owner in owners:
            values = owner.args if isinstance(owner, Block) else owner.results
            add = owner.add_arg if isinstance(owner, Block) else owner.add_result
            old = [value for value in values if is_expression(value.type)]
            for value in old:
                storage = Storage(value.type)
                self.nodes[value] = storage.node([add(type) for type in storage.types()])
            self.widened.append((owner, [value.index for value in old]))

    def _on_tiles(self, op: Operation) -> None:
        for position, operand in enumerate(op.operands):
            if arm_sme.is_tile(operand.type):
                op.set_operand(position, *self._parts(Builder.before(op), operand))
        for result in op.results:
            if arm_sme.is_tile(result.type):
                self.nodes[result] = Storage(result.type).node([result])

    def _mask(self, access: Operation) -> Node:
        return nodes.every([self.node(mask) for mask in access.groups().get("mask", ())])

    def _transfer(self, builder: Builder, op: Operation) -> Node | None:
        if op.results:
            return self._read(builder, op)
        stored = op.operand("valueToStore")
        Transfer(builder, op, stored.type, self._mask(op)).write(self.node(stored))
        return None

    def _read(self, builder: Builder, op: Operation, casts: Sequence[Operation] = ()) -> Node:
        result, mask = (op, *casts)[-1].result, self._mask(op)
        padding, others = (op.groups().get(name) for name in ("padding", "pass_thru"))
        fill = self.node(padding[0]) if padding else nodes.constant(None, op.result.type.element)
        transfer = Transfer(builder, op, result.type, mask, casts)
        node = transfer.read(fill, is_vertical=_is_used_transposed(result))
        return nodes.select(mask, node, self.node(others[0])) if others else node

    def _insert(self, builder: Builder, op: Operation) -> Node | None:
        part, dest = op.operands[:2]
        if not arm_sme.is_tile(dest.type) or not part.type.rank:
            return EXPRESSIONS[op.name](op, self.node)
        row = index_value(builder, vector.position(op)[0])
        operands = [part, *self._parts(builder, dest), row]
        tile = builder.value("arm_sme.insert_tile_slice", operands, dest.type)
        return Storage(dest.type).node([tile])


def _into_words(read: Operation) -> list[Operation]:
    """The ops that alone take a read's elements, if they perhaps extend them, and then join
    neighbours into wider ones. Tiles cannot be regrouped, so that is done to each line."""
    if read.name != "vector.transfer_read" or not nodes.needs_tiles(read.result.type):
        return []
    chain, value = list[Operation](), read.result
    for names in (("arith.extsi", "arith.extui"), ("vector.bitcast",)):
        if len(users := [*value.users()]) == 1 and users[0].name in names:
            chain, value = [*chain, users[0]], users[0].result
    (before, is_scalable), (after, _) = (dimensions(v.type)[-1] for v in (read.result, value))
    return chain if is_scalable and before > after and before % after == 0 else []


def _is_used_transposed(value: Value) -> bool:
    """Whether its scalable axes change places on the way to an op that computes with it."""
    is_swapped = False
    while len(users := [*value.users()]) == 1 and users[0].name in AXIS_MOVES:
        moved = zip(followed_axes(users[0]) or (), dimensions(value.type))
        first, *_, last = [axis or 0 for axis, (_, flag) in moved if flag] or (0, 0)
        is_swapped, value = is_swapped != (first > last), users[0].result
    return is_swapped and any(user.name not in ACCESSES for user in value.users())


def _feeds_a_sum(value: Value) -> bool:
    users = [user for user, _ in value.uses]
    return len(users) == 1 and users[0].name in _SUMS and users[0].parent is value.block
