"""LLVM IR, as text, from loops, vectors and buffers. Importing a module of rules registers them."""

# ruff: noqa: F401
from . import (
    arithmetic,
    constants,
    conversions,
    cores,
    dots,
    elementary,
    memrefs,
    probes,
    reductions,
    requantizing,
    sme,
    transfers,
    vectors,
)
from .function import RULES, Function, rule
from .module import generate
from .output import Generated

__all__ = ["RULES", "Function", "Generated", "generate", "rule"]
