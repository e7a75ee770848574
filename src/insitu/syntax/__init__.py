"""MLIR text to IR and back."""

from .format import Directive
from .parser import Parser, parse_attribute, parse_module, parse_type
from .printer import Printer, print_module
from .state import OpState

__all__ = [
    "Directive",
    "OpState",
    "Parser",
    "Printer",
    "parse_attribute",
    "parse_module",
    "parse_type",
    "print_module",
]
