"""Open sizes: which are equal, what bounds them, and one value for each."""

from .entry import settle_sizes, with_fixed_sizes

__all__ = ["settle_sizes", "with_fixed_sizes"]
