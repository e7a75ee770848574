"""Branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .... import ir
from ... import arrays as xp
from ...arrays import Array, Operand
from ..table import Call, rule

Body = Callable[..., list[Any]]


def _truth(call: Call, condition: Operand) -> Array:
    return call.array(condition, ir.I1).reshape([])


def _boxed(call: Call, values: Sequence[Any]) -> list[Array]:
    """An integer travels as an array."""
    return [x if isinstance(x, Array) else call.size(x) for x in values]


@rule("higher_order::cond")
def _cond(
    call: Call, condition: Operand, taken: Body, otherwise: Body, operands: Sequence[Any]
) -> list[Array]:
    return xp.cond(
        _truth(call, condition),
        lambda: _boxed(call, taken(*operands)),
        lambda: _boxed(call, otherwise(*operands)),
    )


@rule("higher_order::while_loop")
def _while_loop(
    call: Call, goes_on: Body, body: Body, start: Sequence[Any], others: Sequence[Any]
) -> list[Array]:
    def inputs(carried: Sequence[Array]) -> list[Any]:
        pairs = zip(carried, start)
        return [*(x if isinstance(like, Array) else x.as_size() for x, like in pairs), *others]

    return xp.while_loop(
        lambda carried: _truth(call, goes_on(*inputs(carried))[0]),
        lambda carried: _boxed(call, body(*inputs(carried))),
        _boxed(call, start),
    )
