"""The array builder that importers share. docs/internals/arrays.md has examples.

| Module | Gives |
|---|---|
| `builder` | `Arrays`: where ops go. It makes arrays and sizes, and checks that sizes fit |
| `array` | `Array`: operators, indexing, reshaping and reductions |
| `functions` | What takes several arrays, such as `where` and `concatenate` |
| `advanced` | `pick` and `put`, by arrays of indices, and their check |
| `control` | `fori`, `while_loop` and `cond` |
| `loops` | `scan`: a loop that stacks rows, and may end early or resize what it carries |
| `ordering` | Running totals, sorting and `flatnonzero` |
| `distinct` | `unique` |
| `einsum` | `einsum` |
| `indexing` | What a subscript selects |
| `folding`, `evaluating` | What is known at compile time: constants, and lists of sizes |
| `elements` | Element types: their ranges, and how they mix |
"""

from .advanced import checked, pick, places_along, put
from .array import Array, Operand
from .builder import Arrays
from .control import cond, fori, while_loop
from .distinct import take_any, unique
from .einsum import einsum
from .elements import neutral, value_range
from .functions import (
    along,
    argmax,
    argmin,
    clip,
    concatenate,
    maximum,
    minimum,
    pad,
    split,
    stack,
    take,
    take_along_axis,
    tile,
    tril,
    triu,
    where,
)
from .ordering import (
    argsort,
    cumulative,
    flatnonzero,
    nonzero,
    put_true_places,
    top,
    top_indices,
    unravel_index,
)

__all__ = [
    "Array",
    "Arrays",
    "Operand",
    "along",
    "argmax",
    "argmin",
    "argsort",
    "checked",
    "clip",
    "concatenate",
    "cond",
    "cumulative",
    "einsum",
    "flatnonzero",
    "fori",
    "maximum",
    "minimum",
    "neutral",
    "nonzero",
    "pad",
    "pick",
    "places_along",
    "put",
    "put_true_places",
    "split",
    "stack",
    "take",
    "take_along_axis",
    "take_any",
    "tile",
    "top",
    "top_indices",
    "tril",
    "triu",
    "unique",
    "unravel_index",
    "value_range",
    "where",
    "while_loop",
]
