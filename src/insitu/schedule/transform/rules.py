"""The tables that say what each transform op does.

@rule("transform.x", consumes=["target"])
def _x(state: State, op: Operation) -> Results: ...   # A list for each result.

@each("transform.y")
def _y(step: Step) -> Outcome: ...   # Called for each payload op of the first operand.

patterns("tensor", z=RULES)   # What `transform.apply_patterns.tensor.z` applies.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from ...dialects.common.slices import Index, index_value
from ...dialects.transform.declaring import listed_sizes
from ...ir import INDEX, Builder, Operation, Value
from ...ir.definition import definition_of
from ...ir.rewrite import Rules
from .state import Silenceable, State

# Each is imported when an op is met that the earlier ones do not know.
_FAMILIES = (
    "interpreter",
    "parameters",
    "handles",
    "tiling",
    "default",
    "general",
    "matchers",
    "loops",
    "structured",
    "patterns",
    "vector",
)

_MOST_SIZE = 1 << 48  # So that a step of this many `vscale`s cannot overflow a loop's counter.

Results = Sequence[Sequence[Any]] | None
# For each result: an op, value or integer; a list of them; or None for nothing.
Outcome = Sequence[Any] | None
# Rules for the greedy driver, or a function that rewrites everything inside an op.
Patterns = Rules | Callable[[Operation], object]
F = TypeVar("F", bound=Callable[..., Any])


class Rule(NamedTuple):
    apply: Callable[[State, Operation], Results]
    consumes: Sequence[str]  # Operand groups whose payload may not be used afterwards.


class Configured(NamedTuple):
    """Patterns that depend on the properties of the op that names them."""

    make: Callable[..., Patterns]
    props: Sequence[str]  # Passed to `make`, in this order.


class Size(NamedTuple):
    value: Index  # A Value is a size that the payload computes at run time.
    scalable: bool


class Step(NamedTuple):
    """A transform op at work on one of the `total` payload ops of its first operand."""

    state: State
    op: Operation
    target: Operation
    position: int
    total: int

    def fail(self, message: str) -> Silenceable:
        return Silenceable(self.op, message, self.target)

    def share(self, handle: Value) -> Any:
        """This target's entry of a list that has one for each target, or one for all."""
        entries = self.state.peek(handle) if self.position else self.state.get(handle)
        if len(entries) not in (1, self.total):
            count = len(entries)
            raise self.fail(f"got a list of {count} for {self.total} payload ops: lengths differ")
        return entries[self.position if len(entries) > 1 else 0]

    def size(self, entry: Any) -> Index:
        """The size that an entry of a parameter or of a handle stands for."""
        if isinstance(entry, Operation) and len(entry.results) == 1:
            entry = entry.result
        if isinstance(entry, Value) and entry.type is INDEX:
            if entry.op is not None and self.state.is_erased(entry.op):
                raise self.fail("got a size whose op has been erased")
            if not _is_visible(entry, self.target):
                raise self.fail("got a size that is computed only after its target")
            return entry
        if not isinstance(entry, int):
            raise self.fail(
                "expected an integer, or an op with one result of type index, as a size"
            )
        if entry < 0:
            raise self.fail(f"got the negative size {entry}")
        if entry > _MOST_SIZE:
            raise self.fail(f"got the size {entry}, but the limit is {_MOST_SIZE}")
        return entry

    def sizes(self, operands: str, static: str, scalable: str = "") -> list[Size]:
        """A list that is held as an operand group, its static entries and its scalable flags."""
        entries = listed_sizes(self.op, operands, static)
        flags = (scalable and self.op.props[scalable]) or [False] * len(entries)
        return [
            Size(self.size(self.share(entry) if isinstance(entry, Value) else entry), bool(flag))
            for entry, flag in zip(entries, flags)
        ]

    def indices(self, operands: str, static: str, scalable: str = "") -> list[Index]:
        """As `sizes`, with the scalable ones multiplied by `vector.vscale` before the target."""
        builder, found = Builder.before(self.target), []
        for size, is_scalable in self.sizes(operands, static, scalable):
            if is_scalable and size != 0:
                vscale = builder.value("vector.vscale", (), INDEX)
                size = builder.value("arith.muli", [vscale, index_value(builder, size)])
            found.append(size)
        return found


def _is_visible(value: Value, user: Operation) -> bool:
    anchor = user.ancestor_in(value.block)
    if anchor is None:  # In a region with several blocks, the verifier has the last word.
        return any(
            op.block.parent is value.block.parent for op in (user, *user.ancestors()) if op.parent
        )
    return value.op is None or value.op.is_before(anchor)


_rules: dict[str, Rule] = {}
_patterns: dict[str, Patterns | Configured] = {}


def rule(*names: str, consumes: Sequence[str] = ()) -> Callable[[F], F]:
    def add(function: F) -> F:
        _rules.update(dict.fromkeys(names, Rule(function, consumes)))
        return function

    return add


def each(*names: str, consumes: bool = True) -> Callable[[F], F]:
    def add(function: F) -> F:
        def apply(state: State, op: Operation) -> Results:
            targets = state.get(op.operands[0])
            results: list[list[Any]] = [[] for _ in op.results]
            for position, target in enumerate(targets):
                step = Step(state, op, target, position, len(targets))
                if state.is_erased(target):
                    raise step.fail("has erased one of its targets while it worked on another")
                outcome = function(step)
                for result, entry in zip(results, outcome or ()) if results else ():
                    result += entry if isinstance(entry, list | tuple) else [entry]
            return [[entry for entry in result if entry is not None] for result in results]

        for name in names:
            first = next(iter(definition_of(name).operands))
            _rules[name] = Rule(apply, [first] if consumes else [])
        return function

    return add


def primitive(name: str, function: Callable[..., Operation], *props: str) -> None:
    """An op that gives what `function` returns for each target and these properties."""
    each(name)(lambda step: [function(step.target, *(step.op.props[key] for key in props))])


def in_place(name: str, edit: Callable[[Operation], object]) -> None:
    """An op without results that edits what is inside its targets, whose handles stay valid."""
    each(name, consumes=False)(lambda step: edit(step.target))


def patterns(dialect: str, **sets: Patterns | Configured) -> None:
    prefix = f"transform.apply_patterns.{dialect}".rstrip(".")
    _patterns.update({f"{prefix}.{name}": found for name, found in sets.items()})


def _load(op: Operation, table: dict[str, Any]) -> None:
    for family in _FAMILIES:
        if op.name in table:
            return
        importlib.import_module(f"{__package__}.{family}")
    if op.name not in table:
        raise op.error("cannot be applied: insitu has no such transformation")


def rule_for(op: Operation) -> Rule:
    _load(op, _rules)
    return _rules[op.name]


def rule_kinds() -> dict[str, Sequence[str] | None]:
    """The operands that each op consumes, or None for a set of patterns."""
    for family in _FAMILIES:
        importlib.import_module(f"{__package__}.{family}")
    return {name: rule.consumes for name, rule in _rules.items()} | dict.fromkeys(_patterns)


def patterns_for(op: Operation) -> Patterns:
    _load(op, _patterns)
    found = _patterns[op.name]
    return found.make(*map(op.props.get, found.props)) if isinstance(found, Configured) else found
