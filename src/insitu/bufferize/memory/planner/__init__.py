"""Packs buffers with known lifetimes into few bytes. It knows nothing of the IR.

`docs/mlir/planner.md` has the method.
"""

from .problem import Budget, Request, extent, fullest, in_sections, lower_bound, peak
from .solver import Solution, Span, pieces_of, plan, plan_with_gaps, solve
from .validator import find_fault

__all__ = [
    "Budget",
    "Request",
    "Solution",
    "Span",
    "extent",
    "find_fault",
    "fullest",
    "in_sections",
    "lower_bound",
    "peak",
    "pieces_of",
    "plan",
    "plan_with_gaps",
    "solve",
]
