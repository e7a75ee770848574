"""Evaluates ops on constants. The interpreter says what each op computes."""

from __future__ import annotations

from ... import ir
from ...dialects import arith
from ...dialects.arith import uniform
from ...dialects.vector.types import is_scalable
from ...errors import InsituError
from ...ir import COMMUTATIVE, ELEMENTWISE, RESHAPE, BaseTensorType, DenseAttr, Operation, TypedAttr
from ...ir.definition import definitions_in
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from .matching import filled

RULES = RuleSet()
ON_TENSORS = RuleSet()  # No result of these is both large and more than a splat.

# Above this, a result that is no splat would cost more in the program's size than it saves.
MOST_ELEMENTS = 4096

_ARITHMETIC = [op for name in ("arith", "math", "index") for op in definitions_in(name)]
_ON_VECTORS = """
    extract insert broadcast shape_cast transpose shuffle from_elements to_elements bitcast fma
    extract_strided_slice insert_strided_slice interleave deinterleave
""".split()  # noqa: SIM905


def _evaluate(op: Operation, attributes: list[TypedAttr]) -> list[TypedAttr] | None:
    """None for what is undefined or unsupported, which is left to run time."""
    from ... import interpret  # NumPy takes long to load, and many runs fold nothing.

    try:
        arrays = interpret.evaluate(op, [interpret.from_attribute(item) for item in attributes])
        return [interpret.to_attribute(a, result.type) for a, result in zip(arrays, op.results)]
    except InsituError:
        return None


def _is_small(type: ir.Type) -> bool:
    return type.is_static and type.element_count <= MOST_ELEMENTS and not is_scalable(type)


def fold(rewriter: Rewriter, op: Operation) -> Outcome:
    """The results as constants, if all operands are such."""
    attributes = []
    for operand in op.operands:
        attribute = arith.constant_attr(operand)
        if attribute is None or isinstance(attribute, ir.DenseResourceAttr):
            return None
        attributes.append(attribute)
    types = [result.type for result in op.results]
    if any(not type.is_static or isinstance(type, ir.ComplexType) for type in types):
        return None
    if op.has(ELEMENTWISE) and types[0].rank and all(map(uniform, op.operands)):
        scalars = [a.splat() if isinstance(a, DenseAttr) else a for a in attributes]
        lanes = [ir.Value(scalar.type, None) for scalar in scalars]
        lane = Operation(op.definition, lanes, [type.element for type in types], op.props, op.loc)
        found = _evaluate(lane, scalars)
    elif all(map(_is_small, types)) and not any(is_scalable(a.type) for a in attributes):
        found = _evaluate(op, attributes)
    else:
        return None
    if found is None:
        return None
    return [arith.constant(rewriter, item, type) for item, type in zip(found, types)]


@RULES.on(
    *(op.name for op in _ARITHMETIC if op.operands),
    *(f"vector.{name}" for name in _ON_VECTORS),
    "affine.linearize_index",
    "affine.delinearize_index",
)
def _fold_values(rewriter: Rewriter, op: Operation) -> Outcome:
    return None if isinstance(op.results[0].type, BaseTensorType) else fold(rewriter, op)


@RULES.on("index.constant", "index.bool.constant")
def _one_kind_of_constant(rewriter: Rewriter, op: Operation) -> Outcome:
    return arith.constant(rewriter, op.props["value"], op.result.type)


@RULES.on(COMMUTATIVE)
def _constant_to_the_right(rewriter: Rewriter, op: Operation) -> Outcome:
    left, right = op.operands
    if arith.constant_attr(left) is None or arith.constant_attr(right) is not None:
        return None
    op.set_operands([right, left])
    return True


@ON_TENSORS.on(RESHAPE, ir.SLICE, "tensor.extract", "tensor.splat", "linalg.transpose")
def _rearranged_splat(rewriter: Rewriter, op: Operation) -> Outcome:
    number = uniform(op.operands[0])
    return None if number is None else filled(rewriter, number, op.result.type)


@ON_TENSORS.on(RESHAPE)
def _reshaped_constant(rewriter: Rewriter, op: Operation) -> Outcome:
    """The bytes stay as they are, so size is no obstacle unless they are needed twice."""
    attribute, type = arith.constant_attr(op.operands[0]), op.result.type
    if not isinstance(attribute, DenseAttr | ir.DenseResourceAttr) or len(op.operands[0].uses) > 1:
        return None
    if not type.is_static or type.element_count != attribute.type.element_count:
        return None
    if isinstance(attribute, DenseAttr):
        return arith.constant(rewriter, DenseAttr(attribute.data, type))
    return arith.constant(rewriter, ir.DenseResourceAttr(attribute.resource, type))


@ON_TENSORS.on(ELEMENTWISE)
def _fold_elementwise(rewriter: Rewriter, op: Operation) -> Outcome:
    return fold(rewriter, op) if isinstance(op.results[0].type, BaseTensorType) else None


@ON_TENSORS.on(RESHAPE, "tensor.extract", "tensor.insert", "tensor.from_elements")
def _fold_elements(rewriter: Rewriter, op: Operation) -> Outcome:
    return None if "arith.constant" in rewriter.retired else fold(rewriter, op)
