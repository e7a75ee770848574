"""Finds references to symbols, and removes the private symbols that have none."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache

from ..dialects.common import props
from ..ir import SYMBOL_TABLE, ArrayAttr, DictAttr, OpDef, Operation, SymbolRefAttr
from ..ir.bodies import inner_ops
from ..ir.symbols import is_public, lookup


@cache
def _symbol_props(definition: OpDef) -> list[str]:
    return [name for name, prop in definition.props.items() if prop.decode is props.SYMBOL.decode]


def referenced_symbols(op: Operation) -> Iterator[Operation]:
    """Those that the op itself names, once for each mention."""
    paths: list[tuple[str, ...]] = [
        (op.props[name],) for name in _symbol_props(op.definition) if op.props[name]
    ]
    pending: list[object] = [*op.attrs.values(), *op.props.values()]
    while pending:
        item = pending.pop()
        if isinstance(item, SymbolRefAttr):
            paths.append(item.path)
        elif isinstance(item, ArrayAttr):
            pending += item.values
        elif isinstance(item, DictAttr):
            pending += (value for _, value in item.items)
        elif isinstance(item, dict):
            pending += item.values()
        elif isinstance(item, tuple) and item and isinstance(item[0], dict):
            pending += item
    for path in paths:
        # A table's own attributes may speak of its neighbours as well as its members.
        for scope in (op, op.parent_op) if op.has(SYMBOL_TABLE) else (op,):
            for name in path:
                if scope := scope and lookup(scope, name):
                    yield scope


def _is_discardable(op: Operation) -> bool:
    if op.props.get("sym_name") is None or is_public(op):
        return False
    return op.definition.registered and not any(result.uses for result in op.results)


def remove_dead_symbols(
    module: Operation, may_go: Callable[[Operation], bool] = lambda op: True
) -> None:
    """Erase the private symbols that no public one reaches."""
    live: set[Operation] = set()
    candidates: list[Operation] = []
    pending = [module]
    while pending:
        op = pending.pop()
        if op in live:
            continue
        live.add(op)
        pending += referenced_symbols(op)
        for inner in inner_ops(op):
            is_candidate = op.has(SYMBOL_TABLE) and _is_discardable(inner) and may_go(inner)
            (candidates if is_candidate else pending).append(inner)
    for op in candidates:
        if op not in live:
            op.erase()
