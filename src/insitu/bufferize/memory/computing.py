"""Sizes as ops, and the checks that a program keeps to them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence

from ...analysis.indices.linear import VALUE
from ...analysis.indices.sizes import Kind, Size, compute, signed_range
from ...dialects import func
from ...dialects.common.slices import index_value
from ...ir import INDEX, Builder, Operation, Value

_OPS = {"add": "addi", "mul": "muli", "div": "floordivsi", "min": "minsi", "max": "maxsi"}


class SizeWriter:
    """Computes each formula once, before `anchor`. `leaf` gives the value of a dim."""

    def __init__(self, anchor: Operation, leaf: Callable[[Builder, int, int], Value]) -> None:
        self._builder = Builder.before(anchor)
        self._leaf = functools.partial(leaf, self._builder)
        self._values: dict[Hashable, Value] = {}

    def value(self, size: Size) -> Value:
        return compute([size], self._leaf, self._constant, self._apply, self._values)[0]

    def _constant(self, number: int) -> Value:
        words = signed_range(INDEX)
        return index_value(self._builder, max(min(number, words[-1]), words[0]))

    def _apply(self, kind: Kind, left: Value, right: Value) -> Value:
        return self._builder.value(f"arith.{_OPS[kind]}", [left, right])


def from_arguments(anchor: Operation, arguments: Sequence[Value]) -> SizeWriter:
    def leaf(builder: Builder, argument: int, axis: int) -> Value:
        if axis == VALUE:
            return arguments[argument]
        return builder.value("memref.dim", [arguments[argument], index_value(builder, axis)])

    return SizeWriter(anchor, leaf)


def start_of(function: Operation) -> Operation:
    """An op that stays first in the function, whichever of the others are replaced."""
    first = function.body.first
    assert first is not None
    anchor = index_value(Builder.before(first), 0).op
    assert anchor is not None
    return anchor


def require(allocation: Operation, size: Value, predicate: str, planned: Value) -> None:
    """A size that is negative, or whose arithmetic wrapped around, escapes what was planned."""
    builder = Builder.before(allocation)
    holds = builder.value("arith.cmpi", [size, planned], predicate=predicate)
    builder.op("cf.assert", [holds], msg="the size of the buffer is negative or too large")


def is_size_of_argument(size: Value, function: Operation) -> bool:
    query = size.defined_by("memref.dim")
    return query is not None and func.function_taking(query.operands[0]) is function
