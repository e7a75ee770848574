"""Destination forwarding: a temporary is computed in the destination of the op that consumes it.

That op is a copy, which then goes, or an elementwise op, which then works in place. Both ask
`vacancy.py` whether the destination is free until then, and `views.substitute` moves the temporary.
"""

from .copies import Replaceable, forward_copies
from .elementwise import forward_through_elementwise

__all__ = ["Replaceable", "forward_copies", "forward_through_elementwise"]
