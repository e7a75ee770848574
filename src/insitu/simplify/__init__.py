"""Rewrites that make a program smaller without lowering it."""

from .canonical import canonicalize
from .dead_code import remove_dead_code
from .inlining import inline
from .invariants import hoist_invariants
from .subexpressions import cse
from .symbols import remove_dead_symbols

__all__ = [
    "canonicalize",
    "cse",
    "hoist_invariants",
    "inline",
    "remove_dead_code",
    "remove_dead_symbols",
]
