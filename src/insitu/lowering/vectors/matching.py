"""What the rules share: families of ops, masked ops, and copies of transfers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...dialects import vector
from ...dialects.vector import TRANSFERS
from ...dialects.vector.lengths import mixes_lengths
from ...ir import ELEMENTWISE, PURE, Builder, Operation, Type, Value
from ...ir.definition import definitions_in
from ...ir.rewrite import Outcome, Rewriter, RuleSet

ELEMENTWISE_OPS = tuple(
    definition.name
    for dialect in ("arith", "math", "vector")
    for definition in definitions_in(dialect)
    if ELEMENTWISE in definition.traits and PURE in definition.traits
)

MaskedRule = Callable[[Rewriter, Operation, Value | None], Outcome]


def on_maskable(rules: RuleSet, *names: str) -> Callable[[MaskedRule], MaskedRule]:
    """Adds a rule for ops that may stand in a `vector.mask`. It gets the op and that mask."""

    def add(rule: MaskedRule) -> MaskedRule:
        def checked(rewriter: Rewriter, op: Operation, mask: Value | None = None) -> Outcome:
            return not mixes_lengths(op) and rule(rewriter, op, mask)

        def inside_mask(rewriter: Rewriter, wrapper: Operation) -> Outcome:
            inner = vector.masked_op(wrapper)
            if inner is None or inner.name not in names or wrapper.optional("passthru"):
                return None
            return checked(rewriter, inner, wrapper.operands[0])

        rules.on(*names)(checked)
        rules.on("vector.mask")(inside_mask)
        return rule

    return add


def transfer_again(
    builder: Builder, op: Operation, moved: Value | Type, **changes: Any
) -> list[Value]:
    """A transfer like `op` that writes the value, or reads the type, `moved`.

    `changes` may give another `base`, `indices`, `map`, `in_bounds` or `mask`.
    """
    base, indices = (
        changes.get("base", op.operand("base")),
        changes.get("indices", op.group("indices")),
    )
    layout = (
        changes.get("map", op.props["permutation_map"]),
        changes.get("in_bounds", op.props["in_bounds"]),
        changes.get("mask", op.optional("mask")),
    )
    if isinstance(moved, Value):
        return vector.transfer_write(builder, moved, base, indices, *layout).results
    return [vector.transfer_read(builder, base, indices, moved, op.operand("padding"), *layout)]


def moved_by(transfer: Operation) -> Value | Type:
    return transfer.result.type if transfer.name == TRANSFERS[0] else transfer.operands[0]
