"""TOSA, as MLIR 22 writes it.

Shapes and element types depend on the values of operands, so the importer checks those.
"""

from . import control, operators, shapes

__all__ = ["control", "operators", "shapes"]
