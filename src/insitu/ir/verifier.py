"""Checks every op against its declaration, and every use against dominance."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from ..errors import CompileError
from .builder import derive
from .core import Block, Operation, Region, Value
from .definition import RegionSpec
from .dominance import immediate_dominators
from .symbols import lookup
from .traits import ISOLATED, SYMBOL_TABLE, TERMINATOR
from .types import Type

_UNKNOWN_REGION = RegionSpec("graph")
_findings: ContextVar[dict[Any, Any]] = ContextVar("findings")


def findings() -> dict[Any, Any]:
    """A cache for op verifiers, which lasts for one run of `verify`. Outside one it is empty."""
    return _findings.get({})


def verify(root: Operation) -> None:
    """Raise CompileError at the first fault."""
    ops = root.walk()
    # Shapes come first, so that an op's own verifier can rely on those of all other ops.
    accepted: set[tuple[object, ...]] = set()
    for op in ops:
        if op.definition.registered:
            _check_declaration(op, accepted)
    _check_regions(root, set())
    token = _findings.set({})
    try:
        for op in ops:
            if op.definition.verify is not None:
                op.definition.verify(op)
    finally:
        _findings.reset(token)


def _check_declaration(op: Operation, accepted: set[tuple[object, ...]]) -> None:
    """Programs repeat a few signatures many times, so each is checked only once."""
    definition, props = op.definition, op.props
    signature: list[object] = [definition, op.segments, len(op.results)]
    for value in op.operands + op.results:
        signature.append(value.type)
    if props:
        for name, prop in definition.props.items():
            if prop.required and props[name] is None:
                raise op.error(f"requires attribute '{name}'")
        signature += map(props.get, definition.typing_props)
    is_symbol = props.get("sym_name") is not None
    parent = op.parent_op if is_symbol or definition.parents else None
    key = (*signature, len(op.regions), len(op.successors), is_symbol, parent and parent.definition)
    if key in accepted:
        return
    check_types(op)
    _check_counts(op)
    if is_symbol and parent and parent.definition.registered and not parent.has(SYMBOL_TABLE):
        raise op.error("is a symbol, so its parent must be a symbol table")
    if definition.parents and (parent is None or parent.name not in definition.parents):
        raise op.error(f"expects parent op '{' or '.join(definition.parents)}'")
    accepted.add(key)


def _check_counts(op: Operation) -> None:
    specs, successors = op.definition.regions.values(), op.definition.successors
    fixed = sum(not spec.variadic for spec in specs)
    if len(op.regions) < fixed or (len(op.regions) > fixed and fixed == len(specs)):
        raise op.error(f"requires {fixed} regions, but has {len(op.regions)}")
    open_ended = bool(successors) and successors[-1].endswith("*")
    fixed = len(successors) - open_ended
    if len(op.successors) < fixed or (len(op.successors) > fixed and not open_ended):
        raise op.error(f"requires {fixed} successors, but has {len(op.successors)}")


def check_types(op: Operation) -> None:
    """Check the operands and results against the declaration."""
    definition, groups = op.definition, op.groups()
    for noun, declared, values in (
        ("operand", definition.operands, op.operands),
        ("result", definition.results, op.results),
    ):
        if sum(len(groups[name]) for name in declared) != len(values) or not all(
            group.arity == "variadic" or (group.arity == "one") <= len(groups[name]) <= 1
            for name, group in declared.items()
        ):
            expected = ", ".join(declared) or "none"
            raise op.error(f"has {len(values)} {noun}s, but expects these: {expected}")
        for name, group in declared.items():
            for value in groups[name]:
                if not group.accepts(value.type):
                    wanted = group.description
                    raise op.error(f"{noun} '{name}' must be {wanted}, but got '{value.type}'")
    types = {name: [value.type for value in values] for name, values in groups.items()}
    for name, rule in definition.types.items():
        try:
            found = derive(definition, rule, types, op.props)
        except ValueError as error:
            raise op.error(str(error)) from None
        if found is None:
            continue
        expected_types = [found] * len(types[name]) if isinstance(found, Type) else list(found)
        if types[name] != expected_types:
            wanted, got = (", ".join(map(str, row)) for row in (expected_types, types[name]))
            raise op.error(f"'{name}' must have type ({wanted}), but has ({got})")


def _check_regions(op: Operation, visible: set[Value]) -> None:
    if op.has(ISOLATED):
        visible = set()
    specs = list(op.definition.regions.values()) or [_UNKNOWN_REGION]
    for position, region in enumerate(op.regions):
        spec = specs[min(position, len(specs) - 1)]
        count = len(region.blocks)
        if count > 1 and op.definition.registered and spec.blocks != "any":
            raise op.error(f"expects region #{position} to have at most one block")
        if count == 0 and op.definition.registered and spec.blocks in ("one", "graph"):
            raise op.error(f"expects region #{position} to have one block")
        for block in region.blocks:
            if spec.blocks != "graph" or count > 1:
                _check_terminator(op, block, spec)
        if count == 1:
            defined = _check_block(region.blocks[0], visible, spec.blocks == "graph")
            visible.difference_update(defined)
        elif count:
            _check_control_flow(region, visible)
    if op.has(SYMBOL_TABLE):
        for symbol in op.body.ops:
            name = symbol.props.get("sym_name")
            if name is not None and (first := lookup(op, name)) is not symbol:
                notes = [("see existing symbol definition here", first.loc if first else None)]
                raise CompileError(f"redefinition of symbol named '{name}'", symbol.loc, notes)


def _check_terminator(op: Operation, block: Block, spec: RegionSpec) -> None:
    last = block.last
    if last is None:
        raise op.error("has an empty block: expected at least a terminator")
    if spec.terminator not in (None, last.name):
        raise op.error(f"expects regions to end with '{spec.terminator}', found '{last.name}'")
    if last.definition.registered and TERMINATOR not in last.definition.traits:
        raise CompileError(f"block with no terminator, ends with '{last.name}'", last.loc)


def _check_control_flow(region: Region, visible: set[Value]) -> None:
    """Walk the dominator tree, so that `visible` holds just the values that dominate."""
    for block in region.blocks:
        _check_successors(block)
    parents = immediate_dominators(region)
    children: dict[Block, list[Block]] = {block: [] for block in region.blocks}
    for block, parent in parents.items():
        children[parent].append(block)
    stack: list[Block | list[Value]] = [region.blocks[0]]
    while stack:
        item = stack.pop()
        if isinstance(item, Block):
            stack.append(_check_block(item, visible, False))
            stack += children[item]
        else:
            visible.difference_update(item)
    if unreachable := [block for block in region.blocks[1:] if block not in parents]:
        everything = [value for block in region.blocks for value in _defined_in(block)]
        visible.update(everything)
        for block in unreachable:
            _check_block(block, visible, True)
        visible.difference_update(everything)


def _check_successors(block: Block) -> None:
    branch = block.terminator
    for position, successor in enumerate(branch.successors):
        if successor.parent is not block.parent:
            raise branch.error("branches to a block of another region")
        if block.parent and successor is block.parent.blocks[0]:
            raise branch.error("branches to the entry block, which may not have predecessors")
        if branch.definition.successor_operands is not None:
            span = branch.definition.successor_operands(branch, position)
            passed = [value.type for value in branch.operands[span.start : span.stop]]
            if passed != [arg.type for arg in successor.args]:
                raise branch.error(f"operands do not match the arguments of successor #{position}")


def _defined_in(block: Block) -> list[Value]:
    return [*block.args, *(result for op in block.ops for result in op.results)]


def _check_block(block: Block, visible: set[Value], unordered: bool) -> list[Value]:
    """Check the block's uses. Its definitions are added to `visible` and returned."""
    defined = _defined_in(block) if unordered else list(block.args)
    visible.update(defined)
    for op in block.ops:
        if not visible.issuperset(op.operands):
            position = next(i for i, value in enumerate(op.operands) if value not in visible)
            origin = op.operands[position].op
            notes = [("operand defined here", origin.loc)] if origin else []
            raise CompileError(f"operand #{position} does not dominate this use", op.loc, notes)
        if op.next is not None and (op.successors or TERMINATOR in op.definition.traits):
            raise op.error("must be the last operation in the parent block")
        if op.successors and block.parent and len(block.parent.blocks) == 1:
            _check_successors(block)
        if op.regions:
            _check_regions(op, visible)
        visible.update(op.results)
        defined += op.results
    return defined
