"""Evaluates ops on constant tensors. No result is both large and more than a splat."""

from __future__ import annotations

from ...dialects import arith
from ...dialects.arith import uniform
from ...ir import BaseTensorType, DenseAttr, Operation
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from .constants import ELEMENTWISE_OPS, fold
from .matching import filled

RULES = RuleSet()

_RESHAPES = ("tensor.expand_shape", "tensor.collapse_shape", "tensor.reshape")


@RULES.on(*_RESHAPES, "tensor.extract", "tensor.extract_slice", "tensor.splat", "linalg.transpose")
def _rearranged_splat(rewriter: Rewriter, op: Operation) -> Outcome:
    number = uniform(op.operands[0])
    return None if number is None else filled(rewriter, number, op.result.type)


@RULES.on(*_RESHAPES)
def _reshaped_constant(rewriter: Rewriter, op: Operation) -> Outcome:
    """The bytes stay as they are, so size is no obstacle unless they are needed twice."""
    attribute, type = arith.constant_attr(op.operands[0]), op.result.type
    if not isinstance(attribute, DenseAttr) or not type.is_static or len(op.operands[0].uses) > 1:
        return None
    fits = type.element_count == attribute.type.element_count
    return arith.constant(rewriter, DenseAttr(attribute.data, type)) if fits else None


@RULES.on(*ELEMENTWISE_OPS)
def _fold_elementwise(rewriter: Rewriter, op: Operation) -> Outcome:
    return fold(rewriter, op) if isinstance(op.results[0].type, BaseTensorType) else None


@RULES.on(*_RESHAPES, "tensor.extract", "tensor.insert", "tensor.from_elements")
def _fold_elements(rewriter: Rewriter, op: Operation) -> Outcome:
    return None if "arith.constant" in rewriter.retired else fold(rewriter, op)
