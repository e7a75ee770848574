"""Folds the scale of a result into the scales of what it is a sum of, as integer runtimes do.

    (float(sums) * s + bias) / t   =>   float(sums) * (s / t) + bias / t

A division takes as long as all the rest of a requantization. This applies only where the last bit
is open anyway: after a contraction, or a sum whose products may fuse with it.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...dialects import tensor
from ...dialects.common.slices import Index
from ...ir import Builder, Operation, bit_width
from .contractions import is_raw_contraction
from .terms import (
    Call,
    Load,
    Term,
    call,
    emit,
    evaluate,
    loads,
    loops_of,
    moved,
    operands_of,
    parts,
    stored,
)
from .tracing import Tracer, axes_of, is_elementwise

_DEEPEST = 6  # A kernel's epilogue, its bias, a residual and a clamp.
_WIDEST_RATIO = 2.0**40  # Of a divisor to 1, so that no quotient of scales overflows.
_PASSED = ("addf", "subf", "maximumf", "minimumf")


def fold_divisor(op: Operation, tracer: Tracer) -> bool:
    """Of an elementwise op. Says whether it was replaced."""
    if not op.body.terminator.operands[0].defined_by("arith.divf"):
        return False
    term = tracer.of_elementwise(op)
    if term is None or not (pair := operands_of(term, "divf")) or loops_of(pair[1]):
        return False
    divisor = evaluate(pair[1])
    if (
        divisor is None
        or divisor.size > 1
        or not 1 / _WIDEST_RATIO < divisor.item() < _WIDEST_RATIO
    ):
        return False
    builder = Builder.before(op)
    sizes = tensor.sizes(builder, op.operands[-1])
    division = _Division(builder, tracer, pair[1], sizes, axes_of(op.result))
    found = division.of(pair[0], _DEEPEST) if bit_width(term.type) >= 32 else None
    if found is None or not division.has_product or not _is_open(found):
        return False
    op.replace_with([tensor.cast(builder, emit(builder, found, sizes), op.result.type)])
    return True


def _is_open(term: Term) -> bool:
    has_sum = any(operands_of(part, "addf", "subf") for part in parts(term))
    return has_sum or any(x.value.op and is_raw_contraction(x.value.op) for x in loads(term))


class _Division:
    def __init__(
        self,
        builder: Builder,
        tracer: Tracer,
        divisor: Term,
        sizes: Sequence[Index],
        axes: set[int],
    ) -> None:
        self._builder, self._tracer, self._divisor = builder, tracer, divisor
        self._sizes, self._axes = sizes, axes
        self.has_product = False

    def of(self, term: Term, depth: int) -> Term | None:
        """The quotient, if it needs no division of a whole tensor."""
        if loops_of(term) < self._axes:
            return self._of_small(term)
        if not depth:
            return None
        if isinstance(term, Load):
            op = term.value.op
            is_own = op and is_elementwise(op) and len(term.value.uses) == 1
            inner = self._tracer.of_elementwise(op) if op and is_own else None
            return inner and self.of(moved(inner, term.at), depth - 1)
        if pair := operands_of(term, *_PASSED):
            left, right = (self.of(operand, depth) for operand in pair)
            return left and right and Call(term.name, (left, right), term.type, term.props)
        pair = operands_of(term, "mulf")
        for number, scale in (pair, pair[::-1]) if pair else ():
            if operands_of(number, "sitofp", "uitofp") and loops_of(scale) < self._axes:
                self.has_product, factor = True, self._of_small(scale)
                return factor and call("mulf", number, factor)
        return None

    def _of_small(self, term: Term) -> Term | None:
        quotient = call("divf", term, self._divisor)
        if (values := evaluate(quotient)) is not None and not (abs(values) < _WIDEST_RATIO).all():
            return None
        return stored(self._builder, quotient, self._sizes)
