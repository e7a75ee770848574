"""The rules for TFLite's builtin ops. Importing a file enters its rules in the table."""

from ..site import RULES
from . import arithmetic, pooling, products, shapes, softmax

__all__ = ["RULES", "arithmetic", "pooling", "products", "shapes", "softmax"]
