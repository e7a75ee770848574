"""Rewrites the vectors that registers cannot hold into arm_sme ops and one-dimensional ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ....dialects import arm_sme, vector
from ....dialects.common.slices import index_value
from ....dialects.vector.building import transpose
from ....dialects.vector.types import Dimension, dimensions
from ....ir import Block, Builder, FloatType, Operation, Type, Value
from ....targets import Target
from . import nodes
from .homes import Home, has_no_home
from .lines import each_row
from .nodes import ACCUMULATE, TRUE, Along, At, Coordinate, Node, Unlowerable, is_foreign
from .products import Products
from .transfers import Transfer
from .views import VIEWS

_LARGEST_TREE = 200
_LOOK_THROUGH_DEPTH = 4
# Ops on ordinary vectors that cost little to repeat, and that may hide a product's shape.
_TRANSPARENT = frozenset(
    {"arith.constant", "arith.extf", "arith.extsi", "arith.extui", "ub.poison"}
    | {f"vector.{name}" for name in ("broadcast", "extract", "shape_cast", "transpose")}
    | {"vector.create_mask", "vector.constant_mask"}
)
_LOWERED_ELSEWHERE = frozenset(f"vector.{name}" for name in ("mask", "print", "set_vl", "yield"))
_STRUCTURED = frozenset(
    f"scf.{name}"
    for name in ("for", "while", "if", "index_switch", "execute_region", "yield", "condition")
) | {"memref.alloca_scope", "memref.alloca_scope.return"}


def touches_foreign(op: Operation) -> bool:
    blocks = (block for region in op.regions for block in region.blocks)
    values = (*op.operands, *op.results, *(argument for b in blocks for argument in b.args))
    return any(is_foreign(value.type) for value in values)


def needs_length(op: Operation) -> bool:
    """Whether the op can be compiled only once `vscale` is fixed."""
    if any(has_no_home(result.type) for result in op.results):
        return True
    if not any(nodes.needs_tiles(value.type) for value in (*op.operands, *op.results)):
        return False
    if op.name in ("vector.shape_cast", "vector.bitcast"):
        return VIEWS[op.name](op, nodes.held) is None
    is_known = op.name in VIEWS or op.name in _RULES or op.name in _LOWERED_ELSEWHERE
    return op.name.startswith("vector.") and not is_known


def _home(type: Type) -> Home:
    return Home(dimensions(type), type.element)


class Lowering:
    """Of one function, whose blocks come after those that dominate them."""

    def __init__(self, target: Target, strict_fp: bool) -> None:
        self.products = Products(target, strict_fp)
        self.strict_fp = strict_fp
        self.nodes: dict[Value, Node] = {}
        self.replaced: list[Operation] = []
        self.widened: list[tuple[Operation | Block, list[int]]] = []  # Where old values remain.

    def run(self, ops: Sequence[Operation]) -> None:
        for op in ops:
            if vector.mask_of(op) or not any(map(touches_foreign, _with_masked(op))):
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
            found = VIEWS[op.name](op, lambda operand: self.node(operand, depth - 1))
        return found or nodes.held(value)

    def _parts(self, builder: Builder, value: Value) -> list[Value]:
        return _home(value.type).compute(builder, self.node(value), self.products)

    def _lower(self, op: Operation) -> None:
        if op.name in _STRUCTURED:
            self._carry(op)
        elif op.name.startswith("arm_sme."):
            self._on_tiles(op)
        else:
            inner = (vector.masked_op(op) or op) if op.name == "vector.mask" else op
            masks = [self.node(op.operands[0])] if inner is not op else []
            if inner.name in _RULES:
                node = _RULES[inner.name](self, Builder.before(op), inner, masks)
            elif inner.name not in VIEWS or (node := VIEWS[inner.name](op, self.node)) is None:
                self._keep(op)
                return
            if node is not None:
                self._define(op, node)
            self.replaced.append(op)

    def _keep(self, op: Operation) -> None:
        """Code generation takes any op on vectors that have only one scalable dimension."""
        builder = Builder.before(op)
        for inner in _with_masked(op):
            for value in (*inner.operands, *inner.results):
                if nodes.needs_tiles(value.type):
                    raise Unlowerable(f"it has no form for '{value.type}', which lies in tiles")
            for position, operand in enumerate(inner.operands):
                if operand in self.nodes:
                    home, (rows,) = _home(operand.type), self._parts(builder, operand)
                    order = map((home.fixed + home.scalable).index, range(operand.type.rank))
                    inner.set_operand(position, transpose(builder, rows, list(order)))

    def _define(self, op: Operation, node: Node) -> None:
        builder, result = Builder.before(op), op.result
        if not is_foreign(result.type):
            (part,) = _home(result.type).compute(builder, node, self.products)
            if part.type is not result.type:  # It has rank 0.
                part = builder.value("vector.broadcast", [part], result.type)
            result.replace_uses(part)
        elif nodes.size(node) > _LARGEST_TREE or self._ends_a_sum(result, node):
            home = _home(result.type)
            self.nodes[result] = home.node(home.compute(builder, node, self.products))
        else:
            self.nodes[result] = node

    def _ends_a_sum(self, result: Value, node: Node) -> bool:
        """Products wait for those that follow at once, since one instruction may sum several."""
        is_leaf, rank = (
            isinstance(node, nodes.Leaf),
            sum(flag for _, flag in dimensions(result.type)),
        )
        if is_leaf or rank != 2 or not isinstance(node, nodes.Apply):
            return False
        axes = iter(nodes.along(0, 1))
        first = [next(axes) if flag else At(0) for _, flag in dimensions(result.type)]
        if not self.products.split(nodes.remap(node, first))[1]:
            return False
        if len(result.uses) != 1:
            return True
        (user,) = result.users()
        outer = user.parent_op if vector.mask_of(user) else user
        is_next = user.name in ("vector.outerproduct", "vector.contract") or (
            user.name in ("arith.addf", "arith.addi")
            and any(v.defined_by("arith.mulf", "arith.muli") for v in user.operands)
        )
        return not (is_next and outer and outer.parent is result.block)

    def _carry(self, op: Operation) -> None:
        """Each list of values gains the parts of its foreign ones at the end, and so they agree."""
        builder = Builder.before(op)
        parts = [p for v in op.operands if is_foreign(v.type) for p in self._parts(builder, v)]
        op.set_operands([*(v for v in op.operands if not is_foreign(v.type)), *parts])
        owners: list[Operation | Block] = [op, *(r.blocks[0] for r in op.regions if r.blocks)]
        for owner in owners:
            values = owner.args if isinstance(owner, Block) else owner.results
            add = owner.add_arg if isinstance(owner, Block) else owner.add_result
            old = [value for value in values if is_foreign(value.type)]
            for value in old:
                home = _home(value.type)
                self.nodes[value] = home.node([add(type) for type in home.types()])
            self.widened.append((owner, [value.index for value in old]))

    def _on_tiles(self, op: Operation) -> None:
        for position, operand in enumerate(op.operands):
            if arm_sme.is_tile(operand.type):
                op.set_operand(position, *self._parts(Builder.before(op), operand))
        for result in op.results:
            if arm_sme.is_tile(result.type):
                self.nodes[result] = _home(result.type).node([result])

    def _transfer(self, builder: Builder, op: Operation, type: Type, masks: list[Node]) -> Transfer:
        own = op.group("mask") if "mask" in op.definition.operands else []
        return Transfer(builder, op, type, [*masks, *map(self.node, own)])

    def read(self, builder: Builder, op: Operation, masks: list[Node]) -> Node:
        transfer, padding = self._transfer(builder, op, op.result.type, masks), None
        if op.name == "vector.transfer_read":
            padding = self.node(op.operand("padding"))
        node = transfer.read(padding or nodes.constant(None, op.result.type.element))
        if op.name == "vector.maskedload":
            return nodes.select(transfer.given_mask, node, self.node(op.operand("pass_thru")))
        if masks and op.parent_op and (passthru := op.parent_op.optional("passthru")):
            return nodes.select(transfer.as_vector(masks[0]), node, self.node(passthru))
        return node

    def write(self, builder: Builder, op: Operation, masks: list[Node]) -> None:
        stored = op.operand("valueToStore")
        self._transfer(builder, op, stored.type, masks).write(self.node(stored))

    def insert(self, builder: Builder, op: Operation, masks: list[Node]) -> Node | None:
        part, dest = op.operands[:2]
        if not arm_sme.is_tile(dest.type) or not part.type.rank:
            return VIEWS[op.name](op, self.node)
        row = index_value(builder, vector.position(op)[0])
        operands = [part, *self._parts(builder, dest), row]
        return _home(dest.type).node(
            [builder.value("arm_sme.insert_tile_slice", operands, dest.type)]
        )

    def outer_product(self, builder: Builder, op: Operation, masks: list[Node]) -> Node:
        lhs, rhs = map(self.node, op.operands[:2])
        term, mask = nodes.arithmetic("mul", lhs, nodes.remap(rhs, [Along(1)])), nodes.every(masks)
        if acc := op.optional("acc"):
            return _accumulated(op.props["kind"], self.node(acc), term, mask, fused=True)
        zero: Node = nodes.constant(0, term.element)
        if isinstance(term.element, FloatType):  # Only -0 leaves the sign of a product alone.
            zero = nodes.select(mask, nodes.constant(-0.0, term.element), zero)
        return _accumulated("add", zero, term, mask, fused=True)

    def contract(self, builder: Builder, op: Operation, masks: list[Node]) -> Node:
        *maps, result_map = op.props["indexing_maps"]
        element, factors = op.result.type.element, []
        for operand, map in zip(op.operands, maps):
            factor = nodes.remap(self.node(operand), nodes.along(*map.positions))
            if factor.element is not element:
                if isinstance(element, FloatType) != isinstance(factor.element, FloatType):
                    raise Unlowerable(f"products of {factor.element} cannot sum to {element}")
                name = "arith.extf" if isinstance(element, FloatType) else "arith.extsi"
                factor = nodes.apply(name, [factor], element)
            factors.append(factor)
        terms, space = nodes.arithmetic("mul", *factors), vector.contraction_space(op)
        return self._reduce(builder, op, terms, nodes.every(masks), space, result_map.positions)

    def multi_reduction(self, builder: Builder, op: Operation, masks: list[Node]) -> Node:
        source, reduced = op.operands[0], op.props["reduction_dims"]
        kept = [axis for axis in range(source.type.rank) if axis not in reduced]
        terms, space = self.node(source), dimensions(source.type)
        return self._reduce(builder, op, terms, nodes.every(masks), space, kept)

    def _reduce(
        self,
        builder: Builder,
        op: Operation,
        terms: Node,
        mask: Node,
        space: Sequence[Dimension],
        kept: Sequence[int],
    ) -> Node:
        """Fixed axes are unrolled, and scalable ones become loops."""
        home = _home(op.result.type)

        def over(builder: Builder, acc: Node, at: list[Coordinate]) -> Node:
            if len(at) == len(space):
                term, active = nodes.remap(terms, at), nodes.remap(mask, at)
                return _accumulated(op.props["kind"], acc, term, active, not self.strict_fp)
            size, is_scalable = space[len(at)]
            if len(at) in kept:
                return over(builder, acc, [*at, Along(kept.index(len(at)))])
            if not is_scalable:
                for position in range(size):
                    if position % 4 == 0 and nodes.size(acc) > _LARGEST_TREE:
                        acc = home.node(home.compute(builder, acc, self.products))
                    acc = over(builder, acc, [*at, At(position)])
                return acc

            def step(inside: Builder, row: At, parts: list[Value]) -> list[Value]:
                total = over(inside, home.node(parts), [*at, row])
                return home.compute(inside, total, self.products)

            parts, span = home.compute(builder, acc, self.products), nodes.grain(terms, size)
            for start in range(0, size, span):
                parts = each_row(builder, start, span, step, parts)
            return home.node(parts)

        return over(builder, self.node(op.operand("acc")), [])


def _with_masked(op: Operation) -> list[Operation]:
    return op.walk() if op.name == "vector.mask" else [op]


def _accumulated(kind: str, acc: Node, term: Node, mask: Node = TRUE, fused: bool = False) -> Node:
    return nodes.apply(ACCUMULATE, [acc, term, mask], acc.element, kind=kind, fused=fused)


_RULES: dict[str, Callable[[Lowering, Builder, Operation, list[Node]], Node | None]] = {
    **{f"vector.{name}": Lowering.read for name in ("transfer_read", "load", "maskedload")},
    **{f"vector.{name}": Lowering.write for name in ("transfer_write", "store", "maskedstore")},
    "vector.insert": Lowering.insert,
    "vector.outerproduct": Lowering.outer_product,
    "vector.contract": Lowering.contract,
    "vector.multi_reduction": Lowering.multi_reduction,
}
