"""The linalg dialect.

Every structured op, named or not, has the operand groups `inputs` and `outputs`, indexing maps,
iterator types, and a body with one argument for each operand. The body says what it computes.
"""

from . import composite as composite
from . import ops as ops
from . import relayout as relayout
from .builders import build_elementwise, build_generic, build_named, fill
from .structured import (
    STRUCTURED,
    indexing_maps,
    inputs,
    is_structured,
    iterator_types,
    loop_ranges,
    outputs,
)

__all__ = [
    "STRUCTURED",
    "build_elementwise",
    "build_generic",
    "build_named",
    "fill",
    "indexing_maps",
    "inputs",
    "is_structured",
    "iterator_types",
    "loop_ranges",
    "outputs",
]
