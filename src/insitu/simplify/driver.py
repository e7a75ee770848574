"""The greedy worklist driver.

A rule is a function `rule(rewriter, op)`. It builds new ops with the rewriter, which stands in
front of `op`, and returns

- a value, or a list of them, to replace the op's results (an empty list erases an op without any);
- True, if it changed or erased the op itself;
- None or False, if it does not apply. Whatever it built is then removed.

Each op is visited once, inner ones first, and again only when a neighbour changes.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from ..analysis.effects import is_observable
from ..errors import CompileError
from ..ir import (
    ISOLATED,
    TERMINATOR,
    Attribute,
    BaseMemRefType,
    Block,
    Builder,
    Operation,
    Type,
    Value,
)

Outcome = Value | Sequence[Value] | bool | None
Rule = Callable[["Rewriter", Operation], Outcome]
Rules = Mapping[str, Sequence[Rule]]


class RuleSet(dict[str, list[Rule]]):
    """Rules by op name, which are tried in the order in which they were added."""

    def on(self, *names: str) -> Callable[[Rule], Rule]:
        def add(rule: Rule) -> Rule:
            for name in names:
                self.setdefault(name, []).append(rule)
            return rule

        return add

    @classmethod
    def union(cls, tables: Iterable[Rules]) -> RuleSet:
        merged = cls()
        for table in tables:
            for name, rules in table.items():
                merged.setdefault(name, []).extend(rules)
        return merged


class Rewriter(Builder):
    """A builder whose edits bring the affected ops back to the driver's attention."""

    __slots__ = ("_built", "_constants", "_queue", "_queued", "_scope", "retired", "shape_origins")

    def __init__(self, root: Operation, retired: Collection[str] = ()) -> None:
        super().__init__(Block())
        self.retired = retired  # Dialects and ops that a rule may not bring back on tensors.
        is_limited = any(outer.name == "vector.set_vl" for outer in root.ancestors())
        self._queue = deque(() if is_limited else _inner_first(root))
        self._queued = set(self._queue)
        self._scope = set(self._queue)  # Neighbours outside the root are left alone.
        self._built: list[Operation] = []
        self._constants: dict[tuple[Block, Attribute], Operation] = {}
        self.shape_origins: dict[Value, Value] = {}  # Spares repeated walks up a chain of updates.

    def insert(self, op: Operation) -> Operation:
        self._built.append(op)
        return super().insert(op)

    def revisit(self, op: Operation | None) -> None:
        if op is not None and op not in self._queued and op in self._scope:
            self._queued.add(op)
            self._queue.append(op)

    def replace_uses(self, old: Value, new: Value) -> None:
        assert old.type is new.type, f"{old} cannot be replaced by {new}"
        for user, position in list(old.uses):
            user.set_operand(position, new)
            self.revisit(user)

    def replace(self, op: Operation, values: Sequence[Value]) -> None:
        for result, value in zip(op.results, values, strict=True):
            self.replace_uses(result, value)
        self.erase(op)

    def erase(self, op: Operation) -> None:
        for inner in op.walk() if op.regions else (op,):
            for operand in inner.operands:
                self.revisit(operand.op)
        if self.anchor is op:
            self.anchor = op.next
        op.erase()

    def inline(self, block: Block, arguments: Sequence[Value] = ()) -> list[Value]:
        """Move a block's ops here. Returns what its terminator, which is dropped, passed on."""
        for argument, value in zip(block.args, arguments, strict=True):
            self.replace_uses(argument, value)
        passed = list(block.terminator.operands)
        self.erase(block.terminator)
        block.move_ops_to(self.block, self.anchor)
        return passed

    def update(
        self,
        op: Operation,
        groups: Mapping[str, Sequence[Value]],
        types: Sequence[Type] | None = None,
        /,
        **props: Any,
    ) -> bool:
        """Change operands, result types and properties, unless the op's verifier objects.

        What is only a fault at run time, perhaps in code that never runs, can become a fault of
        the program once it is static. Users of a retyped result get a cast to the old type.
        """
        operands, segments, old_props = op.operands, op.segments, op.props
        old_types = [result.type for result in op.results]
        for name, values in groups.items():
            op.set_group(name, values)
        op.props = old_props | props
        _set_types(op, types or old_types)
        if not verifies(op):
            op.set_operands(operands)
            op.segments, op.props = segments, old_props
            _set_types(op, old_types)
            return False
        for result, type in zip(op.results, old_types):
            if result.type is not type:
                self.cast_for_users(result, type)
        return True

    def cast_for_users(self, value: Value, type: Type) -> None:
        """Give the users of a retyped value a cast to the `type` that they expect."""
        uses, block = list(value.uses), value.block
        builder = Builder.after(value.op) if value.op else Builder(block, block.first, self.loc)
        cast = builder.op(cast_name(type), [value], [type])
        self._built.append(cast)
        for user, position in uses:
            user.set_operand(position, cast.result)
            self.revisit(user)

    def cast(self, value: Value, type: Type) -> Value:
        return value if value.type is type else self.value(cast_name(type), [value], type)

    def run(self, rules: Rules) -> bool:
        changed, queue = False, self._queue
        while queue:
            op = queue.popleft()
            self._queued.discard(op)
            if op.parent is None:
                continue
            if is_unused(op):
                self.erase(op)
                changed = True
            elif op.name == "arith.constant":
                changed |= self._pool(op)
            elif op.name in rules:
                changed |= self._try(op, rules[op.name])
        return changed

    def _try(self, op: Operation, rules: Sequence[Rule]) -> bool:
        operands, built = list(op.operands), self._built
        for rule in rules:
            self.block, self.anchor, self.loc = op.block, op, op.loc
            outcome = rule(self, op)
            if outcome is None or outcome is False:
                while built:
                    built.pop().erase()
                continue
            for new in built:
                for inner in (*_inner_first(new), new):
                    self._scope.add(inner)
                    self.revisit(inner)
            built.clear()
            if outcome is True:
                self._revisit_neighbours(op, operands)
            else:
                self.replace(op, [outcome] if isinstance(outcome, Value) else outcome)
            return True
        return False

    def _revisit_neighbours(self, op: Operation, old_operands: Sequence[Value]) -> None:
        self.revisit(op)
        for operand in old_operands:
            self.revisit(operand.op)
        for result in op.results:
            for user, _ in result.uses:
                self.revisit(user)

    def _pool(self, constant: Operation) -> bool:
        """Keep one of each constant, at the start of its function."""
        home = constant.block
        while (owner := home.parent_op) is not None:
            if owner.has(ISOLATED) or owner.parent is None or not owner.definition.registered:
                break
            home = owner.parent
        home = home.parent.blocks[0] if home.parent else home
        if constant.attrs:
            return False
        key = (home, constant.props["value"])
        known = self._constants.get(key)
        if known is constant:
            return False
        if known is not None and known.parent is not None:
            self.replace(constant, known.results)
            return True
        self._constants[key] = constant
        previous = constant.prev
        if constant.parent is home and (previous is None or self._is_pooled(previous)):
            return False
        constant.detach()
        home.insert(constant, home.first)
        return True

    def _is_pooled(self, op: Operation) -> bool:
        return (
            op.name == "arith.constant" and self._constants.get((op.block, op.props["value"])) is op
        )


def verifies(op: Operation) -> bool:
    try:
        if op.definition.verify is not None:
            op.definition.verify(op)
    except CompileError:
        return False
    return True


def cast_name(type: Type) -> str:
    return "memref.cast" if isinstance(type, BaseMemRefType) else "tensor.cast"


def is_unused(op: Operation) -> bool:
    """Whether the op can go without anything changing."""
    for result in op.results:
        if result.uses:
            return False
    return not (is_structural(op) or is_observable(op))


def is_structural(op: Operation) -> bool:
    """Whether the op is there for the sake of the op around it, or of its name."""
    if TERMINATOR in op.definition.traits or ISOLATED in op.definition.traits:
        return True
    parent = op.parent_op
    return "sym_name" in op.props or (
        parent is not None and parent.name in ("scf.forall.in_parallel", "vector.mask")
    )


def _set_types(op: Operation, types: Sequence[Type]) -> None:
    for result, type in zip(op.results, types, strict=True):
        result.type = type


def _inner_first(root: Operation, found: list[Operation] | None = None) -> list[Operation]:
    """The ops inside `root` in order, each after its own regions."""
    found = [] if found is None else found
    # Ops under a mask or a length mean something else there, and a mask holds only one.
    for region in root.regions if root.name not in ("vector.mask", "vector.set_vl") else ():
        for block in region.blocks:
            for op in block.ops:
                if op.regions:
                    _inner_first(op, found)
                found.append(op)
    return found


def apply_rules(op: Operation, rules: Rules, retired: Collection[str] = ()) -> bool:
    """Rewrite the ops inside `op`, and say whether anything changed.

    On the way, unused ops are erased, and constants are merged and moved to their function's start.
    """
    return Rewriter(op, retired).run(rules)
