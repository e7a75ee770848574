"""The table of ATen ops. The modules of `ops` fill it.

    @rule("leaky_relu")                # Every overload; "add.Tensor" would be one.
    def _leaky_relu(call: Call, x: Array, slope: Operand) -> Array:
        x, slope = call.operands(x, slope)
        return xp.where(x > 0, x, x * slope)

A rule gets the arguments in the order of the op's schema, keyword-only ones too, with their
defaults filled in. Those past its last parameter are left out. A tensor is an `Array`, a `SymInt`
is a size, another number that is only known at run time is a `Number`, a dtype is an element type,
and the graph of a branch or a loop is a function.

It returns an array, or a sequence of them. Each is then converted to the type that PyTorch gives
it, so a rule may compute in a wider one. None stands for a result that is not supported: using it
is an error. PyTorch has checked ranks and static sizes, but not the indices in a tensor: see
`Arrays.require_within`.

An op that has a rule is kept whole. Others are decomposed as far as Core ATen, or further if
`decomposed` names them. One outside of `aten` is named with its namespace, as in "prims::iota".
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ... import ir
from ...analysis.indices import Ranges, Size
from ...errors import CompileError
from ...ir import Type
from ..arrays import Array, Arrays, Operand
from ..tables import Table
from .promotion import converted, widened

Rule = Callable[..., Any]

RULES = Table()
rule = RULES.rule
DECOMPOSED: set[str] = set()


def decomposed(*names: str) -> None:
    """Use what `torch._decomp` has for these ops, which `torch.export` would leave whole."""
    DECOMPOSED.update(names)


class Result(NamedTuple):
    element: Type
    shape: Sequence[Any]  # Sizes, and None for one that depends on the data of this very op.


class Call(NamedTuple):
    """One node of the graph."""

    arrays: Arrays
    name: str  # Such as "add".
    overload: str  # Such as "Tensor", or "default".
    results: Sequence[Result]  # What PyTorch says of each tensor that it gives.
    ranges: Ranges  # The bounds of the open sizes.
    node: Any  # The `torch.fx.Node`, for the rare rule that needs strides.

    @property
    def element(self) -> Type:
        return self.results[0].element

    @property
    def shape(self) -> list[Size]:
        return list(self.results[0].shape)

    def operands(self, *operands: Operand, element: Type | None = None) -> list[Array]:
        """In the type of the result, or in `element`; but in f32 for a half-precision one.

        As in PyTorch's kernels, a tensor is first rounded to that type, and a number is not.
        """
        common = element or self.element
        return [converted(self.arrays, x, common, widened(common)) for x in operands]

    def array(self, given: Operand, element: Type | None = None) -> Array:
        """In just the type of the result, or in `element`."""
        return converted(self.arrays, given, element or self.element, element or self.element)

    def uses(self, position: int) -> bool:
        """Of an op with several results."""
        return any(user.users and user.args[1:] == (position,) for user in self.node.users)

    def size(self, size: Size) -> Array:
        return self.arrays.array(size, ir.I64)

    def error(self, message: str) -> CompileError:
        """The message follows the op's name."""
        return self.arrays.source.error(message)
