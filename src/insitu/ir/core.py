"""Values, operations, blocks and regions.

Insertion, removal, use replacement and order queries take constant time. Read `operands`,
`results` and `args` freely, but change them only through methods, which keep the use lists true.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from ..errors import CompileError, Location
from .attributes import is_large
from .definition import OpDef, group_sizes, split_groups
from .traits import TERMINATOR
from .types import Attribute, Type

Use = tuple["Operation", int]

_ORDER_GAP = 1 << 20


class Value:
    """A result of `op`, or an argument of a block, in which case `op` is None."""

    __slots__ = ("_block", "index", "loc", "op", "type", "uses")

    def __init__(
        self, type: Type, op: Operation | None, block: Block | None = None, index: int = 0
    ) -> None:
        self.type = type
        self.op = op
        self._block = block
        self.index = index
        self.uses: dict[Use, None] = {}  # An ordered set, so that output is deterministic.
        self.loc: Location | None = None  # Of a block argument.

    @property
    def block(self) -> Block:
        block = self._block if self.op is None else self.op.parent
        assert block is not None
        return block

    def defined_by(self, *names: str) -> Operation | None:
        op = self.op
        return op if op is not None and op.name in names else None

    def defined_as(self, trait: str) -> Operation | None:
        op = self.op
        return op if op is not None and trait in op.definition.traits else None

    def users(self) -> list[Operation]:
        return list({op: None for op, _ in self.uses})

    def replace_uses(self, new: Value, where: Callable[[Operation], bool] | None = None) -> None:
        for op, position in list(self.uses):
            if where is None or where(op):
                op.set_operand(position, new)

    def __repr__(self) -> str:
        return f"<{self.op.name if self.op else 'argument'}#{self.index}: {self.type}>"


class Operation:
    """`props` holds each declared property as a plain value; `attrs` the other attributes."""

    __slots__ = (
        "attrs",
        "definition",
        "has",
        "loc",
        "name",
        "next",
        "operands",
        "order",
        "parent",
        "prev",
        "props",
        "regions",
        "results",
        "segments",
        "successors",
    )

    def __init__(
        self,
        definition: OpDef,
        operands: list[Value],
        result_types: Iterable[Type],
        props: dict[str, Any],
        loc: Location | None,
        regions: Sequence[Region] = (),
        successors: Sequence[Block] = (),
        segments: tuple[int, ...] | None = None,
    ) -> None:
        self.definition = definition
        self.name = definition.name
        self.has = definition.has  # Whether it has a trait. A method would take twice as long.
        self.operands = operands
        for position, operand in enumerate(operands):
            operand.uses[self, position] = None
        self.results: list[Value] = []
        for index, type in enumerate(result_types):
            self.results.append(Value(type, self, None, index))
        self.props = props
        self.attrs: dict[str, Attribute] = {}
        self.loc = loc
        self.regions = regions
        for region in regions:
            region.parent = self
        self.successors = successors
        self.segments = segments
        self.parent: Block | None = None
        self.prev: Operation | None = None
        self.next: Operation | None = None
        self.order = 0

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    @property
    def body(self) -> Block:
        """The entry block of the first region."""
        return self.regions[0].blocks[0]

    @property
    def block(self) -> Block:
        assert self.parent is not None
        return self.parent

    @property
    def parent_op(self) -> Operation | None:
        region = self.parent.parent if self.parent else None
        return region.parent if region else None

    def require(self, condition: object, message: str) -> None:
        if not condition:
            raise self.error(message)

    def error(self, message: str) -> CompileError:
        return CompileError(f"'{self.name}' op {message}", self.loc)

    def __repr__(self) -> str:
        return f"<{self.name} at {self.loc}>"

    # Operands, by their declared names.

    def span(self, name: str) -> range:
        """The positions of a group of operands."""
        return _span(self.definition, name, self.segments or len(self.operands))

    def group(self, name: str) -> list[Value]:
        span = _span(self.definition, name, self.segments or len(self.operands))
        return self.operands[span.start : span.stop]

    def operand(self, name: str) -> Value:
        (position,) = _span(self.definition, name, self.segments or len(self.operands))
        return self.operands[position]

    def optional(self, name: str) -> Value | None:
        span = self.span(name)
        return self.operands[span.start] if span else None

    def groups(self) -> dict[str, list[Value]]:
        """Every group of operands and results."""
        definition, operands, results = self.definition, self.operands, self.results
        sizes = self.segments or group_sizes(
            len(operands), len(definition.operands), definition.flexible_operands
        )
        groups = dict(zip(definition.operands, split_groups(operands, sizes)))
        sizes = group_sizes(len(results), len(definition.results), definition.flexible_results)
        groups.update(zip(definition.results, split_groups(results, sizes)))
        return groups

    def set_operand(self, position: int, value: Value) -> None:
        use = (self, position)
        del self.operands[position].uses[use]
        self.operands[position] = value
        value.uses[use] = None

    def set_operands(self, values: Iterable[Value]) -> None:
        """Replace them all. For an op with several flexible groups, use `set_group`."""
        values = list(values)
        for position, operand in enumerate(self.operands):
            del operand.uses[self, position]
        self.operands = values
        for position, operand in enumerate(values):
            operand.uses[self, position] = None

    def set_group(self, name: str, values: Sequence[Value]) -> None:
        span = self.span(name)
        self.set_operands([*self.operands[: span.start], *values, *self.operands[span.stop :]])
        if self.segments is not None:
            position = self.definition.operand_positions[name]
            self.segments = (*self.segments[:position], len(values), *self.segments[position + 1 :])

    def add_result(self, type: Type) -> Value:
        self.results.append(Value(type, self, None, len(self.results)))
        return self.results[-1]

    def erase_results(self, positions: Iterable[int]) -> None:
        self.results = _without(self.results, positions)

    # Position.

    def is_before(self, other: Operation) -> bool:
        assert self.parent is other.parent
        return self.order < other.order

    def ancestors(self) -> Iterator[Operation]:
        op = self.parent_op
        while op is not None:
            yield op
            op = op.parent_op

    def ancestor_in(self, block: Block) -> Operation | None:
        """This op or the one around it that stands directly in `block`."""
        op: Operation | None = self
        while op is not None and op.parent is not block:
            op = op.parent_op
        return op

    def defines(self, value: Value) -> bool:
        """Whether `value` is made somewhere inside this op's regions."""
        owner = value.block.parent_op
        while owner is not None and owner is not self:
            owner = owner.parent_op
        return owner is self

    def walk(self) -> list[Operation]:
        """A snapshot of this op and all inside it, parents first. Erased ops have no parent."""
        found = [self]
        _collect(self, found)
        return found

    # Edits.

    def detach(self) -> None:
        block = self.parent
        if block is None:
            return
        if self.prev is None:
            block.first = self.next
        else:
            self.prev.next = self.next
        if self.next is None:
            block.last = self.prev
        else:
            self.next.prev = self.prev
        self.parent = self.prev = self.next = None
        if block.symbols is not None and block.symbols.get(self.props.get("sym_name")) is self:
            del block.symbols[self.props["sym_name"]]

    def move_before(self, other: Operation) -> None:
        self.detach()
        other.block.insert(self, other)

    def move_after(self, other: Operation) -> None:
        self.detach()
        other.block.insert(self, other.next)

    def erase(self) -> None:
        """Remove this op, whose results must be unused, and everything inside it."""
        self.detach()
        for op in self.walk() if self.regions else (self,):
            for position, operand in enumerate(op.operands):
                del operand.uses[op, position]
            op.operands, op.parent = [], None
            # An erased constant lingers, in cycles and in lists. Its weight has to go at once.
            if op.results and is_large(op.props.get("value")):
                op.props = {}
        assert not any(result.uses for result in self.results), f"{self} is still used"

    def replace_with(self, values: Sequence[Value]) -> None:
        for result, value in zip(self.results, values, strict=True):
            result.replace_uses(value)
        self.erase()

    def clone(self, mapping: dict[Value, Value] | None = None) -> Operation:
        """A detached deep copy. `mapping` redirects operands, and gains the copied values."""
        return self._clone({} if mapping is None else mapping, {})

    def _clone(self, mapping: dict[Value, Value], blocks: dict[Block, Block]) -> Operation:
        copy = Operation(
            self.definition,
            [*map(mapping.get, self.operands, self.operands)],
            (),
            self.props.copy(),
            self.loc,
            [region.clone(mapping) for region in self.regions] if self.regions else [],
            [blocks.get(block, block) for block in self.successors] if self.successors else [],
            self.segments,
        )
        if self.attrs:
            copy.attrs.update(self.attrs)
        for result in self.results:
            mapping[result] = value = Value(result.type, copy, None, result.index)
            copy.results.append(value)
        return copy


@functools.lru_cache(maxsize=1 << 12)
def _span(definition: OpDef, name: str, sizes: tuple[int, ...] | int) -> range:
    """`sizes` are those of the segments, or else the number of operands."""
    position, flexible = definition.operand_positions[name], definition.flexible_operands
    if isinstance(sizes, tuple):
        start = sum(sizes[:position])
        return range(start, start + sizes[position])
    if not flexible or position < flexible[0]:
        return range(position, position + 1)
    end = position + 1 + sizes - len(definition.operands)
    return range(position if position == flexible[0] else end - 1, end)


def _collect(op: Operation, found: list[Operation]) -> None:
    for region in op.regions:
        for block in region.blocks:
            inner = block.first
            while inner is not None:
                found.append(inner)
                if inner.regions:
                    _collect(inner, found)
                inner = inner.next


def _without(values: list[Value], positions: Iterable[int]) -> list[Value]:
    dropped = set(positions)
    assert not any(values[position].uses for position in dropped)
    kept = [value for value in values if value.index not in dropped]
    for index, value in enumerate(kept):
        value.index = index
    return kept


class Block:
    __slots__ = ("args", "first", "last", "parent", "symbols")

    def __init__(self, arg_types: Iterable[Type] = ()) -> None:
        self.args = [Value(type, None, self, i) for i, type in enumerate(arg_types)]
        self.first: Operation | None = None
        self.last: Operation | None = None
        self.parent: Region | None = None
        # The one cached symbol table: built by the first lookup, kept true by every edit.
        self.symbols: dict[str | None, Operation] | None = None

    @property
    def parent_op(self) -> Operation | None:
        return self.parent.parent if self.parent else None

    @property
    def owner(self) -> Operation:
        """`parent_op`, of a block that is known to have one."""
        assert self.parent is not None and self.parent.parent is not None
        return self.parent.parent

    @property
    def ops(self) -> list[Operation]:
        """A snapshot, so the block may be edited during a loop over it."""
        ops, op = [], self.first
        while op is not None:
            ops.append(op)
            op = op.next
        return ops

    @property
    def terminator(self) -> Operation:
        assert self.last is not None
        return self.last

    @property
    def is_terminated(self) -> bool:
        return self.last is not None and self.last.has(TERMINATOR)

    @property
    def successors(self) -> Sequence[Block]:
        return self.last.successors if self.last else ()

    def add_arg(self, type: Type) -> Value:
        self.args.append(Value(type, None, self, len(self.args)))
        return self.args[-1]

    def erase_args(self, positions: Iterable[int]) -> None:
        self.args = _without(self.args, positions)

    def insert(self, op: Operation, before: Operation | None = None) -> None:
        """Put a detached op in front of `before`, or at the end."""
        assert op.parent is None
        previous = self.last if before is None else before.prev
        op.parent, op.prev, op.next = self, previous, before
        if previous is None:
            self.first = op
        else:
            previous.next = op
        if before is None:
            self.last = op
            op.order = (previous.order if previous else 0) + _ORDER_GAP
        else:
            before.prev = op
            _renumber_from(op)
        if self.symbols is not None and (name := op.props.get("sym_name")) is not None:
            self.symbols.setdefault(name, op)

    def move_ops_to(self, block: Block, before: Operation | None = None) -> None:
        for op in self.ops:
            op.detach()
            block.insert(op, before)


def _renumber_from(op: Operation) -> None:
    """Spread out the shortest run that has room (Dietz and Sleator's order maintenance)."""
    low = op.prev.order if op.prev else 0
    if op.next is not None and op.next.order - low > 1:
        op.order = (low + op.next.order) // 2
        return
    run, end = [op], op.next
    while end is not None and end.order - low <= len(run) ** 2:
        run.append(end)
        end = end.next
    step = _ORDER_GAP if end is None else (end.order - low) // (len(run) + 1)
    for count, member in enumerate(run, 1):
        member.order = low + count * step


class Region:
    __slots__ = ("blocks", "parent")

    def __init__(self, blocks: Iterable[Block] = ()) -> None:
        self.blocks = list(blocks)
        self.parent: Operation | None = None
        for block in self.blocks:
            block.parent = self

    def append(self, block: Block) -> Block:
        self.blocks.append(block)
        block.parent = self
        return block

    def take(self) -> Region:
        """A new region that has this one's blocks."""
        blocks, self.blocks = self.blocks, []
        return Region(blocks)

    def clone(self, mapping: dict[Value, Value]) -> Region:
        blocks = {block: Block(arg.type for arg in block.args) for block in self.blocks}
        for block, copy in blocks.items():
            for arg, new in zip(block.args, copy.args):
                mapping[arg], new.loc = new, arg.loc
        for block, copy in blocks.items():
            for op in block.ops:
                copy.insert(op._clone(mapping, blocks))
        if len(blocks) > 1:
            # A block may use values of one that is written after it.
            for op in (op for copy in blocks.values() for top in copy.ops for op in top.walk()):
                for position, operand in enumerate(op.operands):
                    if operand in mapping and operand.op and operand.op.parent in blocks:
                        op.set_operand(position, mapping[operand])
        return Region(blocks.values())
