"""The rewrite driver: it matches ops with rules, and applies what those return.

A rule is a function `rule(rewriter, op)`. It builds new ops with the rewriter, which stands in
front of `op`, and returns

- a value, or a list of them, to replace the op's results (an empty list erases an op without any);
- True, if it changed or erased the op itself;
- None or False, if it does not apply. Whatever it built is then removed.

A table gives a rule, or a list of them, for an op's name, for a dialect ("tf.*") or for a trait.
They are tried in that order, until one applies. The entry points differ in which ops they visit:

- `rewrite_op`: one op.
- `rewrite`: each op once, inner ones first.
- `rewrite_outermost`: each op once, except inside an op to which a rule applied.
- `rewrite_greedily`: as `rewrite`, but also new ops, and an op again when a neighbour changes.
"""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from ..errors import CompileError
from . import views
from .bodies import inner_ops
from .builder import Builder
from .core import Block, Operation, Value
from .definition import OpDef
from .traits import MASKING
from .types import Type

Outcome = Value | Sequence[Value] | bool | None
Rule = Callable[["Rewriter", Operation], Outcome]
PairRule = Callable[["Rewriter", Operation, Operation], Outcome]
Rules = Mapping[str, Rule | Sequence[Rule]]


class RuleSet(dict[str, list[Rule]]):
    """A table that a decorator fills. Rules under one key are tried in the order of adding."""

    def on(self, *names: str) -> Callable[[Rule], Rule]:
        def add(rule: Rule) -> Rule:
            for name in names:
                self.setdefault(name, []).append(rule)
            return rule

        return add

    def on_pair(
        self, *names: str, producer: str | tuple[str, ...] = ()
    ) -> Callable[[PairRule], Rule]:
        """The rule also gets the op that defines the first operand. That has to be a `producer`,
        by default an op of the same name."""
        wanted = (producer,) if isinstance(producer, str) else producer

        def add(rule: PairRule) -> Rule:
            def matching(rewriter: Rewriter, op: Operation) -> Outcome:
                inner = op.operands[0].defined_by(*(wanted or (op.name,)))
                return None if inner is None else rule(rewriter, op, inner)

            return self.on(*names)(matching)

        return add

    @classmethod
    def union(cls, tables: Iterable[Rules]) -> RuleSet:
        merged = cls()
        for table in tables:
            for name, rules in table.items():
                merged.setdefault(name, []).extend(_listed(rules))
        return merged


def _listed(rules: Rule | Sequence[Rule]) -> Sequence[Rule]:
    return (rules,) if callable(rules) else rules


class Rewriter(Builder):
    """A builder whose edits bring the affected ops back to the driver's attention."""

    def __init__(self, rules: Rules, retired: Collection[str] = ()) -> None:
        super().__init__(Block())
        self.retired = retired  # Dialects and ops that a rule may not bring back on tensors.
        self.origins: dict[Value, Value] = {}  # Spares rules repeated walks up a chain of updates.
        self._rules = rules
        self._matches: dict[OpDef, list[Rule]] = {}
        self._built: list[Operation] = []
        self._scope: set[Operation] = set()  # The ops that may be revisited.
        self._queue: deque[Operation] = deque()
        self._queued: set[Operation] = set()

    def insert(self, op: Operation) -> Operation:
        self._built.append(op)
        return super().insert(op)

    def revisit(self, op: Operation | None) -> None:
        if op is not None and op not in self._queued and op in self._scope:
            self._queued.add(op)
            self._queue.append(op)

    def replace_uses(self, old: Value, new: Value) -> None:
        # A lowering may change types, if it also lowers the users.
        assert old.type is new.type or not self._scope, f"{old} cannot be replaced by {new}"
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
        cast = builder.op(f"{views.dialect_of(type)}.cast", [value], [type])
        self._built.append(cast)
        for user, position in uses:
            user.set_operand(position, cast.result)
            self.revisit(user)

    cast = views.cast

    def _rules_for(self, op: Operation) -> list[Rule]:
        definition = op.definition
        if (found := self._matches.get(definition)) is None:
            listed = filter(None, map(self._rules.get, _keys(definition)))
            found = [rule for rules in listed for rule in _listed(rules)]
            self._matches[definition] = found
        return found

    def _apply(self, op: Operation) -> bool:
        """Try the op's rules. If one applies, `_built` has what it inserted."""
        built = self._built
        built.clear()
        for rule in self._rules_for(op):
            operands = list(op.operands)
            self.block, self.anchor, self.loc = op.block, op, op.loc
            outcome = rule(self, op)
            if outcome is None or outcome is False:
                while built:
                    built.pop().erase()
                continue
            for new in built if self._scope else ():
                self._enqueue([*inner_first(new, MASKING), new])
            if outcome is True:
                users = [user for result in op.results for user, _ in result.uses]
                for neighbour in (op, *(operand.op for operand in operands), *users):
                    self.revisit(neighbour)
            else:
                self.replace(op, [outcome] if isinstance(outcome, Value) else outcome)
            return True
        return False

    def _enqueue(self, ops: Sequence[Operation]) -> None:
        self._scope.update(ops)
        for op in ops:
            self.revisit(op)


@functools.lru_cache(maxsize=1 << 12)
def _keys(definition: OpDef) -> tuple[str, ...]:
    dialect, dot, _ = definition.name.partition(".")
    return (definition.name, f"{dialect}.*", *sorted(definition.traits)) if dot else ()


def rewrite_op(op: Operation, rules: Rules) -> list[Operation] | None:
    """The ops that take its place, if a rule applies."""
    rewriter = Rewriter(rules)
    return rewriter._built if rewriter._apply(op) else None


def rewrite(root: Operation, rules: Rules) -> bool:
    """Says whether a rule applied. What rules build is left to later sweeps."""
    rewriter, changed = Rewriter(rules), False
    for op in filter(rewriter._rules_for, inner_first(root)):
        changed |= op.parent is not None and rewriter._apply(op)
    return changed


def rewrite_outermost(root: Operation, rules: Rules) -> None:
    """For rules that see to the regions of their ops themselves."""
    rewriter = Rewriter(rules)

    def visit(owner: Operation) -> None:
        for op in inner_ops(owner):
            if op.parent is not None and not rewriter._apply(op) and op.regions:
                visit(op)

    visit(root)


def rewrite_greedily(
    root: Operation,
    rules: Rules,
    tidy: Callable[[Rewriter, Operation], bool],
    retired: Collection[str] = (),
) -> bool:
    """Says whether anything changed. `tidy` sees each op first, and says if it dealt with it.

    Ops outside `root` are left alone. So are masked ones, which most rules would get wrong.
    """
    if any(outer.has(MASKING) for outer in root.ancestors()):
        return False
    rewriter, changed = Rewriter(rules, retired), False
    rewriter._enqueue(inner_first(root, MASKING))
    while rewriter._queue:
        op = rewriter._queue.popleft()
        rewriter._queued.discard(op)
        if op.parent is not None:
            changed |= tidy(rewriter, op) or rewriter._apply(op)
    return changed


def verifies(op: Operation) -> bool:
    try:
        if op.definition.verify is not None:
            op.definition.verify(op)
    except CompileError:
        return False
    return True


def _set_types(op: Operation, types: Sequence[Type]) -> None:
    for result, type in zip(op.results, types, strict=True):
        result.type = type


def inner_first(
    root: Operation, closed: str = "", found: list[Operation] | None = None
) -> list[Operation]:
    """The ops inside `root` in order, each after its regions, unless it has the trait `closed`."""
    found = [] if found is None else found
    for region in () if root.has(closed) else root.regions:
        for block in region.blocks:
            op = block.first
            while op is not None:
                if op.regions:
                    inner_first(op, closed, found)
                found.append(op)
                op = op.next
    return found
