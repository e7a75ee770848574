"""The NumPy semantics of tensors, buffers and vectors: the oracle of every test."""

from .entry import evaluate, run
from .machine import Frame
from .memory import Buffer, Statistics
from .rules import Fault, Unsupported, find_rule, rule
from .values import dtype_of, from_attribute, to_attribute

__all__ = [
    "Buffer",
    "Fault",
    "Frame",
    "Statistics",
    "Unsupported",
    "dtype_of",
    "evaluate",
    "find_rule",
    "from_attribute",
    "rule",
    "run",
    "to_attribute",
]
