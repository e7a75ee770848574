"""Evaluates ops on constant tensors. No result is both large and more than a splat."""

from __future__ import annotations

from ...dialects import arith
from ...dialects.arith import uniform
from ...ir import ELEMENTWISE, RESHAPE, SLICE, BaseTensorType, DenseAttr, Operation
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from .constants import fold
from .matching import filled

RULES = RuleSet()


@RULES.on(RESHAPE, SLICE, "tensor.extract", "tensor.splat", "linalg.transpose")
def _rearranged_splat(rewriter: Rewriter, op: Operation) -> Outcome:
    number = uniform(op.operands[0])
    return None if number is None else filled(rewriter, number, op.result.type)


@RULES.on(RESHAPE)
def _reshaped_constant(rewriter: Rewriter, op: Operation) -> Outcome:
    """The bytes stay as they are, so size is no obstacle unless they are needed twice."""
    attribute, type = arith.constant_attr(op.operands[0]), op.result.type
    if not isinstance(attribute, DenseAttr) or not type.is_static or len(op.operands[0].uses) > 1:
        return None
    fits = type.element_count == attribute.type.element_count
    return arith.constant(rewriter, DenseAttr(attribute.data, type)) if fits else None


@RULES.on(ELEMENTWISE)
def _fold_elementwise(rewriter: Rewriter, op: Operation) -> Outcome:
    return fold(rewriter, op) if isinstance(op.results[0].type, BaseTensorType) else None


@RULES.on(RESHAPE, "tensor.extract", "tensor.insert", "tensor.from_elements")
def _fold_elements(rewriter: Rewriter, op: Operation) -> Outcome:
    return None if "arith.constant" in rewriter.retired else fold(rewriter, op)
