"""Packs buffers with known lifetimes into few bytes. It knows nothing of the IR.

`docs/planner.md` has the method.
"""

from .budget import Budget
from .problem import Request, extent, in_sections, lower_bound, peak
from .solver import Solution, plan, solve
from .validator import find_fault

__all__ = [
    "Budget",
    "Request",
    "Solution",
    "extent",
    "find_fault",
    "in_sections",
    "lower_bound",
    "peak",
    "plan",
    "solve",
]
