"""Frees every heap buffer once, soon after its last use.

A function borrows its arguments. A public or external one, or one whose address is taken, gives
its caller every memref that it returns. A private one may also return what it does not own: its
summary tells callers so, and an extra `i1` result does where that varies.

What the program may free itself, or stores in memory, is left alone.
"""

from .functions import deallocate

__all__ = ["deallocate"]
