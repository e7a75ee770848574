"""Checks of sizes and indices: assertions in the program, and errors where it is sure to fail."""

from .accesses import check_indices
from .certain import refuse_certain_overruns
from .hoisting import assert_early
from .sizes import SizeChecks

__all__ = ["SizeChecks", "assert_early", "check_indices", "refuse_certain_overruns"]
