"""Symbols. An op with a `sym_name` property is one; its block keeps the cached table."""

from __future__ import annotations

from .core import Operation
from .traits import SYMBOL_TABLE


def nearest_table(op: Operation) -> Operation | None:
    """`op` or the closest op around it that holds symbols."""
    scope: Operation | None = op
    while scope is not None and SYMBOL_TABLE not in scope.definition.traits:
        scope = scope.parent_op
    return scope


def lookup(user: Operation, name: str) -> Operation | None:
    """The symbol that `name` means at `user`, which may be the module itself."""
    scope = nearest_table(user)
    if scope is None:
        return None
    block = scope.body
    if block.symbols is None:
        named = (op for op in reversed(block.ops) if op.props.get("sym_name") is not None)
        block.symbols = {op.props["sym_name"]: op for op in named}
    return block.symbols.get(name)


def unique_name(user: Operation, stem: str, first_suffix: int = 0) -> str:
    """`stem`, or the first free `stem_N`. Callers that name many symbols pass their count."""
    name, suffix = stem, first_suffix
    while lookup(user, name) is not None:
        name, suffix = f"{stem}_{suffix}", suffix + 1
    return name


def rename(symbol: Operation, name: str) -> None:
    """Change a symbol's name. Its users are the caller's concern."""
    block, anchor = symbol.block, symbol.next
    symbol.detach()
    symbol.props["sym_name"] = name
    block.insert(symbol, anchor)


def is_public(symbol: Operation) -> bool:
    return symbol.props.get("sym_visibility") in (None, "public")
