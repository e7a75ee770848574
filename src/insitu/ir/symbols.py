"""Symbols. An op with a `sym_name` property is one; its block keeps the cached table."""

from __future__ import annotations

from bisect import bisect_left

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


def unique_name(user: Operation, stem: str) -> str:
    """`stem`, or a free `stem_N`: the next one, if none before it has been given up."""

    def is_free(suffix: int) -> bool:
        return lookup(user, f"{stem}_{suffix}") is None

    if lookup(user, stem) is None:
        return stem
    free = 0  # To try each suffix in turn would be quadratic for those who name many symbols.
    while not is_free(free):
        free = 2 * free + 1
    return f"{stem}_{bisect_left(range(free), True, key=is_free)}"


def rename(symbol: Operation, name: str) -> None:
    """Change a symbol's name. Its users are the caller's concern."""
    block, anchor = symbol.block, symbol.next
    symbol.detach()
    symbol.props["sym_name"] = name
    block.insert(symbol, anchor)


def is_public(symbol: Operation) -> bool:
    return symbol.props.get("sym_visibility") in (None, "public")
