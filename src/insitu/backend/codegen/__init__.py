"""LLVM IR, as text, from loops, vectors and buffers. Importing a module of rules registers them."""

from . import arithmetic, constants, conversions, elementary, memrefs, reductions, sme, transfers
from .function import RULES, Function, rule
from .module import generate, module_text
from .output import Generated

__all__ = [
    "RULES",
    "Function",
    "Generated",
    "arithmetic",
    "constants",
    "conversions",
    "elementary",
    "generate",
    "memrefs",
    "module_text",
    "reductions",
    "rule",
    "sme",
    "transfers",
]
