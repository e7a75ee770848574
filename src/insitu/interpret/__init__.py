"""The NumPy semantics of tensors, buffers and vectors: the oracle of every test."""

from .entry import evaluate as evaluate
from .entry import run as run
from .machine import Frame as Frame
from .memory import Buffer as Buffer
from .memory import Statistics as Statistics
from .rules import Fault as Fault
from .rules import Unsupported as Unsupported
from .rules import find_rule as find_rule
from .rules import rule as rule
from .values import dtype_of as dtype_of
from .values import from_attribute as from_attribute
from .values import to_attribute as to_attribute
