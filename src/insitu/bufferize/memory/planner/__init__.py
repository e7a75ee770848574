"""Packs buffers with known lifetimes into few bytes. It knows nothing of the IR.

`docs/planner.md` has the method.
"""

from .budget import Budget
from .interrupted import Span, pieces_of, plan_with_gaps
from .problem import Request, extent, in_sections, lower_bound, peak
from .solver import Solution, plan, solve
from .validator import find_fault

__all__ = [
    "Budget",
    "Request",
    "Solution",
    "Span",
    "extent",
    "find_fault",
    "in_sections",
    "lower_bound",
    "peak",
    "pieces_of",
    "plan",
    "plan_with_gaps",
    "solve",
]
