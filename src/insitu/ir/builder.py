"""Making ops by name, at an insertion point."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

from ..errors import Location
from .core import Block, Operation, Region, Value
from .definition import Derived, OpDef, definition_of
from .types import Type

Operands = Sequence[Value | Sequence[Value] | None]


def derive(
    definition: OpDef, rule: Derived, types: Mapping[str, list[Type]], props: Mapping[str, Any]
) -> Type | Sequence[Type] | None:
    """What a type rule gives; None if one of its sources is not known or is absent."""
    inputs: list[Any] = []
    for source in rule.sources:
        if source in definition.props:
            if props[source] is None and definition.props[source].required:
                return None
            inputs.append(props[source])
            continue
        known = types.get(source)
        if known is None:
            return None
        if (definition.operands.get(source) or definition.results[source]).arity == "variadic":
            inputs.append(known)
        elif known:
            inputs.append(known[0])
        else:
            return None
    return rule.compute(*inputs)


def infer_types(
    definition: OpDef,
    types: dict[str, list[Type]],
    props: Mapping[str, Any],
    counts: Mapping[str, int],
) -> None:
    """Complete `types` from the declaration. `counts` has the size of each operand group."""
    missing = []
    for groups in (definition.operands, definition.results):
        for name, group in groups.items():
            if name in types:
                continue
            count = counts.get(name, 1 if group.arity == "one" else 0)
            if name in definition.types and (count or name not in counts):
                missing.append(name)
            elif group.only is not None or not count:
                types[name] = [group.only] * count if group.only else []
            else:
                raise ValueError(f"the type of '{name}' is not given")
    while missing:
        waiting = []
        for name in missing:
            found = derive(definition, definition.types[name], types, props)
            if found is None:
                waiting.append(name)
            else:
                count = counts.get(name, 1)
                types[name] = [found] * count if isinstance(found, Type) else list(found)
        if len(waiting) == len(missing):
            raise ValueError(f"the type of '{waiting[0]}' cannot be inferred")
        missing = waiting


def create(
    name: str,
    operands: Operands = (),
    types: Sequence[Type] | None = None,
    /,
    *,
    regions: Sequence[Region] = (),
    successors: Sequence[Block] = (),
    loc: Location | None = None,
    **props: Any,
) -> Operation:
    """A detached op.

    `operands` has one entry for each declared group: a value, a list or None. Trailing empty
    groups may be left out, and with at most one flexible group a flat list does as well.
    Result types may be left out where the declaration gives them.
    """
    definition = definition_of(name)
    flat: list[Value] = []
    sizes = []
    for group in operands:
        if isinstance(group, Value):
            flat.append(group)
            sizes.append(1)
        else:
            flat += group or ()
            sizes.append(len(group or ()))
    segments = None
    if definition.is_segmented:
        assert len(sizes) <= len(definition.operands), f"{name} takes its operands in groups"
        segments = (*sizes, *[0] * (len(definition.operands) - len(sizes)))
    props = definition.defaults | props
    assert len(props) == len(definition.defaults), f"{name} does not declare all of {list(props)}"
    op = Operation(definition, flat, types or (), props, loc, regions, successors, segments)
    if types is None and definition.results:
        known = {key: [value.type for value in op.group(key)] for key in definition.operands}
        infer_types(definition, known, props, {})
        for key in definition.results:
            for type in known[key]:
                op.add_result(type)
    return op


class Builder:
    """Inserts in front of `anchor`, or at the end of `block`. New ops get `loc`."""

    __slots__ = ("anchor", "block", "loc")

    def __init__(
        self, block: Block, anchor: Operation | None = None, loc: Location | None = None
    ) -> None:
        self.block = block
        self.anchor = anchor
        self.loc = loc

    @classmethod
    def before(cls, op: Operation) -> Self:
        return cls(op.block, op, op.loc)

    @classmethod
    def after(cls, op: Operation) -> Self:
        return cls(op.block, op.next, op.loc)

    def inside(self, block: Block) -> Builder:
        """A builder with the same location for the end of `block`, before any terminator."""
        return Builder(block, block.last if block.is_terminated else None, self.loc)

    def insert(self, op: Operation) -> Operation:
        self.block.insert(op, self.anchor)
        return op

    def op(
        self,
        name: str,
        operands: Operands = (),
        types: Sequence[Type] | None = None,
        /,
        **rest: Any,
    ) -> Operation:
        """Create and insert an op. The arguments are those of `create`."""
        return self.insert(create(name, operands, types, loc=self.loc, **rest))

    def value(
        self, name: str, operands: Operands = (), type: Type | None = None, /, **rest: Any
    ) -> Value:
        """Create and insert an op that has one result, and return that."""
        types = None if type is None else (type,)
        (result,) = self.insert(create(name, operands, types, loc=self.loc, **rest)).results
        return result
