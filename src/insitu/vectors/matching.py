"""Rules for ops that may stand inside a `vector.mask`, where the driver does not look."""

from __future__ import annotations

from collections.abc import Callable

from ..dialects import vector
from ..ir import Operation, Value
from ..simplify.driver import Outcome, Rewriter, RuleSet

MaskedRule = Callable[[Rewriter, Operation, Value | None], Outcome]


def on_maskable(rules: RuleSet, *names: str) -> Callable[[MaskedRule], MaskedRule]:
    """Adds a rule for ops that may stand in a `vector.mask`. It gets the op and that mask."""

    def add(rule: MaskedRule) -> MaskedRule:
        def inside_mask(rewriter: Rewriter, wrapper: Operation) -> Outcome:
            inner = vector.masked_op(wrapper)
            if inner is None or inner.name not in names or wrapper.optional("passthru"):
                return None
            return rule(rewriter, inner, wrapper.operands[0])

        rules.on(*names)(lambda rewriter, op: rule(rewriter, op, None))
        rules.on("vector.mask")(inside_mask)
        return rule

    return add
