"""Open sizes: which are equal, what bounds them, and one value for each."""

from .counts import bound_counts
from .entry import require_sizes, settle_sizes, with_fixed_sizes

__all__ = ["bound_counts", "require_sizes", "settle_sizes", "with_fixed_sizes"]
