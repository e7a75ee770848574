"""The array builder that importers share. docs/internals/arrays.md has examples.

| Module | Gives |
|---|---|
| `builder` | `Arrays`: where ops go. It makes arrays and sizes, and checks that sizes fit |
| `array` | `Array`: operators, indexing, reshaping and reductions |
| `functions` | What takes several arrays, such as `where` and `concatenate` |
| `advanced` | `pick` and `put`, by arrays of indices |
| `control` | `fori`, `while_loop` and `cond` |
| `loops` | `scan`: a loop that stacks rows, and may end early or resize what it carries |
| `ordering` | Running totals, sorting and `flatnonzero` |
| `distinct` | `unique` |
| `einsum` | `einsum` |
| `indexing` | What a subscript selects |
| `folding`, `evaluating` | What is known at compile time: constants, and lists of sizes |
| `elements` | Element types: their ranges, and how they mix |
"""

from .advanced import pick, put
from .array import Array, Operand
from .builder import Arrays
from .control import cond, fori, while_loop
from .distinct import take_any, unique
from .einsum import einsum
from .elements import value_range
from .functions import (
    argmax,
    argmin,
    concatenate,
    maximum,
    minimum,
    pad,
    stack,
    take,
    take_along_axis,
    tril,
    triu,
    where,
)
from .ordering import argsort, cumulative, flatnonzero, top_indices, unravel_index

__all__ = [
    "Array",
    "Arrays",
    "Operand",
    "argmax",
    "argmin",
    "argsort",
    "concatenate",
    "cond",
    "cumulative",
    "einsum",
    "flatnonzero",
    "fori",
    "maximum",
    "minimum",
    "pad",
    "pick",
    "put",
    "stack",
    "take",
    "take_along_axis",
    "take_any",
    "top_indices",
    "tril",
    "triu",
    "unique",
    "unravel_index",
    "value_range",
    "where",
    "while_loop",
]
