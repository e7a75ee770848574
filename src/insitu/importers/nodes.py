"""What a rule can ask of a node in any model: above all, its inputs at compile time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from .. import ir, limits
from ..analysis.indices import Linear, Size, folded, maximum, minimum, symbol
from ..analysis.indices.linear import lifted
from ..dialects import arith
from ..dialects.common.slices import index_value
from ..errors import CompileError
from ..interpret.values import Array as NumPy
from ..interpret.values import dtype_of
from ..ir import Value
from .arrays import Array
from .arrays.array import static
from .arrays.evaluating import deciding_arguments, evaluated
from .arrays.folding import Folding, Known

Listed: TypeAlias = Array | Sequence[int] | int  # Integers, as an input or as an attribute.

_MOST_SIZES = 1 << 12  # In a list that comes from data. Each takes ops of its own.
# What a rule raises if a file gives it inputs or attributes of the wrong kind, rank or size.
MISFITS = (ValueError, LookupError, ArithmeticError, TypeError, AttributeError, RecursionError)


class NotKnown(CompileError):
    """A node needs at compile time what follows from sizes, or from the values of `inputs`."""

    inputs: Sequence[int] = ()  # Positions among the entry's arguments.


class NodeSite:
    def __init__(self, builder: Folding, name: str) -> None:
        self.builder, self.name, self.loc = builder, name, builder.loc

    def error(self, message: str) -> CompileError:
        return CompileError(f"{self.name} {message}", self.loc)

    def require(self, condition: object, message: str) -> None:
        """At compile time. The builder's `require` is for run time."""
        if not condition:
            raise self.error(message)

    def not_known(self, what: str, *values: Value) -> NotKnown:
        """`what` is computed from these values."""
        arguments = deciding_arguments(values)
        names = [repr(a.loc.node.name) for a in arguments if a.loc and a.loc.node]
        cause = (
            f"the input {', '.join(names)}" if names else "a run, or on a size that --size can fix"
        )
        message = f"{self.name} needs {what} at compile time, but that depends on {cause}"
        error = NotKnown(message, self.loc)
        error.inputs = [argument.index for argument in arguments]
        return error

    def one_of(self, given: object, what: str, *choices: object) -> None:
        listed = ", ".join(map(repr, choices))
        self.require(given in choices, f"has the {what} {given!r}, which is none of {listed}")

    def known(self, x: Array) -> NumPy | None:
        """Its numbers, if no run can change them."""
        if 0 in x.shape and None not in (shape := static(x.shape)):
            return np.zeros([size or 0 for size in shape], dtype_of(x.element))
        if isinstance(x, Known):
            return None if x.is_symbolic else x.entries
        return evaluated(x.value)

    def constant(self, x: Array, what: str) -> NumPy:
        """For what decides a rank, an axis or a mode. `onnx_backend` specializes on its inputs."""
        if (found := self.known(x)) is None:
            raise self.not_known(what, x.value)
        return found

    def ints(self, given: Listed, what: str) -> list[int]:
        if isinstance(given, Array):
            return list(map(int, self.constant(given, what).flat))
        return [given] if isinstance(given, int) else list(given)

    def integer(self, given: Listed, what: str) -> int:
        found = self.ints(given, what)
        self.require(len(found) == 1, f"needs one number as {what}, not {len(found)}")
        return found[0]

    def static(self, shape: Sequence[Size], what: str) -> list[int]:
        """Sizes that may not be open. `onnx_backend` specializes on the shapes of its inputs."""
        found = [size for size in shape if isinstance(size, int)]
        if len(found) < len(shape):
            symbols = [each for size in shape for each in lifted(size).symbols]
            raise self.not_known(what, *(each for each in symbols if isinstance(each, Value)))
        return found

    def sizes(self, given: Listed, what: str) -> list[Size]:
        """Integers that may be open, or come from data. Nothing checks them."""
        if not isinstance(given, Array):
            return list(self.ints(given, what))
        if isinstance(given, Known) and given.is_symbolic:
            return list(given.entries.flat)
        (count,) = self.static([given.size], f"the length of {what}")
        if (found := self.known(given)) is not None:
            return list(map(int, found.flat))
        self.require(count <= _MOST_SIZES, f"has {count} numbers from data as {what}")
        flat = given.reshape([count])
        return [folded(flat[position].as_size()) for position in range(count)]

    def size(self, given: Listed, what: str) -> Size:
        found = self.sizes(given, what)
        self.require(len(found) == 1, f"needs one number as {what}, not {len(found)}")
        return found[0]

    def shape(self, given: Listed, what: str) -> list[Size]:
        """Sizes that are checked not to be negative."""
        found = self.sizes(given, what)
        for size in found:
            self.at_most(0, size, f"has a negative size in {what}")
        self.builder.note_natural(*found)
        return found

    def at_most(self, small: Size, large: Size, message: str) -> None:
        """Checked at compile time if that can tell, and else at run time."""
        self.builder.require(self.builder.array(small, ir.INDEX) <= large, message)

    def slice_bound(self, bound: Size, size: Size, low: int, high: Size) -> Linear:
        """It counts from the end if it is negative, and is clamped to `low` and `high`."""
        builder = self.builder
        if isinstance(bound, int) and abs(bound) >= limits.ADDRESSABLE_BYTES:
            return lifted(high if bound > 0 else low)
        if builder.is_natural(bound):
            return lifted(bound) if builder.is_natural(high - bound) else minimum(bound, high)
        if isinstance(bound, int):
            return minimum(maximum(size + bound, low), high) if low else maximum(size + bound, 0)
        given, wrapped = (index_value(builder, builder.index(n)) for n in (bound, bound + size))
        is_negative = arith.compare(builder, "slt", given, 0)
        chosen = symbol(builder.value("arith.select", [is_negative, wrapped, given]))
        return minimum(maximum(chosen, low), high)
