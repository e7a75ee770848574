"""What is known of indices and sizes. docs/internals/indices.md has examples.

| Module | Gives |
|---|---|
| `linear` | `Linear`, the one symbolic form, and its arithmetic |
| `ranges` | `Ranges`: inequalities, bounds and divisors of forms, from declared facts. No IR |
| `reading` | `Prover`: `Ranges` that reads forms and facts from the IR, as it is asked |
| `flow` | `FunctionFacts`: a `Prover` that follows a whole function, through loops and branches |
| `arguments` | The names and bounds of the arguments' open sizes |
| `shapes` | Where the IR states a size |
| `sizes` | Forms over the shapes of a program's arguments: evaluating and printing them |
| `trips` | How often a loop runs |
"""

from .flow import Cause, FunctionFacts, Interval, join
from .linear import (
    VSCALE,
    Compound,
    Dim,
    Linear,
    Size,
    folded,
    lane_count,
    maximum,
    minimum,
    of_expression,
    of_map,
    round_up,
    symbol,
)
from .ranges import Ranges
from .reading import LinearForms, Prover, known_divisor, upper_bound
from .trips import count_trips, static_trips, trip_count

__all__ = [
    "VSCALE",
    "Cause",
    "Compound",
    "Dim",
    "FunctionFacts",
    "Interval",
    "Linear",
    "LinearForms",
    "Prover",
    "Ranges",
    "Size",
    "count_trips",
    "folded",
    "join",
    "known_divisor",
    "lane_count",
    "maximum",
    "minimum",
    "of_expression",
    "of_map",
    "round_up",
    "static_trips",
    "symbol",
    "trip_count",
    "upper_bound",
]
