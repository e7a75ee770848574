"""Lowers vector code to the ops that the code generator knows.

The rules are those of the pattern sets. They leave elementwise ops, `moves` of lanes,
`vector.create_mask`, and:

- accesses to memrefs of scalars, which are in bounds wherever their mask operand is set, and
  neither permute nor broadcast;
- `vector.reduction`, and `vector.multi_reduction` along the last axis, to be done in any order;
- a `vector.contract` that is one of the target's dot instructions.

Vectors keep their rank. Splitting them into registers here would take an op for each register,
where the code generator needs only a list.
"""

from __future__ import annotations

import itertools

from ...dialects import arith, vector
from ...dialects.vector.building import combine, extract, select
from ...dialects.vector.lengths import mixes_lengths
from ...dialects.vector.types import dimensions
from ...ir import Builder, FloatType, Operation, Value
from ...ir.rewrite import Rules, rewrite, rewrite_outermost
from ...targets import Target
from .dots import carry_in_tiles, dot_instruction, scalar_dot
from .reductions import REDUCTIONS, Operand, Reduction, iterators_of, lower_scan
from .rows import lower_constant_mask
from .sme import lower_to_sme, prepare_tiles
from .transfers import by_elements, to_plain_transfer, with_mask_operand

_BY_ELEMENTS: Rules = dict.fromkeys([*vector.TRANSFERS, "vector.load", "vector.store"], by_elements)
_TO_PLAIN: Rules = {
    **dict.fromkeys(vector.TRANSFERS, to_plain_transfer),
    "vector.constant_mask": lower_constant_mask,
}


def lower_vectors(module: Operation, target: Target, strict_fp: bool) -> None:
    """For code on buffers, whose control flow is scf and cf."""

    def reduction(builder: Builder, op: Operation, mask: Value | None) -> list[Value]:
        if mixes_lengths(op):
            raise op.error("has a dimension that is scalable in only some of its operands")
        if (found := Reduction.of(builder, op, mask)) is None:
            source = op.operands[0].type.element
            raise op.error(f"cannot sum products of '{source}' in '{op.result.type.element}'")
        return [_lower_reduction(builder, found, target, _keeps_order(op, strict_fp))]

    def unmasked(builder: Builder, op: Operation) -> list[Value] | None:
        return None if _is_native(op, target, strict_fp) else reduction(builder, op, None)

    def masked(builder: Builder, wrapper: Operation) -> list[Value] | None:
        inner = vector.masked_op(wrapper)
        if inner is not None and inner.name in REDUCTIONS:
            return reduction(builder, inner, wrapper.operands[0])
        return _without_wrapper(builder, wrapper)

    has_tiles = target.has("sme")
    if has_tiles:
        prepare_tiles(module, target)
    rules = {**dict.fromkeys(REDUCTIONS, unmasked), "vector.mask": masked}
    rewrite_outermost(module, {**rules, "vector.scan": lower_scan})
    if any(dot.rows > 1 for dot in target.dots):
        for contract in (op for op in module.walk() if op.name == "vector.contract"):
            carry_in_tiles(contract, target)
    while rewrite(module, _BY_ELEMENTS):  # Once for each dimension.
        pass
    rewrite(module, _TO_PLAIN)
    if has_tiles:
        lower_to_sme(module, target, strict_fp)


def _without_wrapper(builder: Builder, wrapper: Operation) -> list[Value] | None:
    """%r = vector.mask %m, %other { vector.transfer_read %s[%i], %padding }
    =>  %v = vector.transfer_read %s[%i], %padding, %m
        %r = arith.select %m, %v, %other
    """
    inner, mask = vector.masked_op(wrapper), wrapper.operands[0]
    results = with_mask_operand(builder, inner, mask) if inner else wrapper.body.terminator.operands
    if results is None or (passthru := wrapper.optional("passthru")) is None:
        return None if results is None else list(results)
    if inner is not None:  # A transfer's mask is laid out like its base.
        axes = tuple(vector.moving_axes(inner.props["permutation_map"]))
        space = dict(enumerate(dimensions(passthru.type)))
        active = Operand(mask if axes else extract(builder, mask, 0), axes)
        mask = active.spread(builder, space, tuple(space))
    return [select(builder, mask, results[0], passthru), *results[1:]]


def _keeps_order(op: Operation, strict_fp: bool) -> bool:
    rounds = isinstance(op.result.type.element, FloatType) and op.props["kind"] in ("add", "mul")
    return strict_fp and rounds


def _is_native(op: Operation, target: Target, strict_fp: bool) -> bool:
    if _keeps_order(op, strict_fp) or op.name == "vector.outerproduct":
        return op.name == "vector.reduction" and not op.operands[0].type.rank
    if op.name == "vector.contract":
        return (scalar_dot(op, target) or dot_instruction(op, target)) is not None
    (every, kept), dims = iterators_of(op), dimensions(op.operands[0].type)
    return kept == every[:-1] and not any(flag for _, flag in dims[:-1])


def _lower_reduction(
    builder: Builder, reduction: Reduction, target: Target, keeps_order: bool
) -> Value:
    if sum(flag for _, flag in reduction.space.values()) > 1:
        return _on_tiles(builder, reduction, keeps_order)
    if keeps_order:
        return reduction.unroll(builder, reduction.reduced)
    is_fused = target.has_fma(reduction.element)
    reduction, lanes = reduction._replace(is_fused=is_fused), _along_lanes(reduction)
    steps = [iterator for iterator in reduction.reduced if iterator not in lanes]
    if len(reduction.factors) == 1:
        totals = _pairwise(builder, reduction.with_one_factor(builder), steps)
    elif lanes:  # Dot products. Each lane has a sum of its own, and those are added last.
        over = (*reduction.kept, *lanes)
        partial = reduction._replace(kept=over, acc=reduction.neutral(builder, over))
        totals = Operand(partial.unroll(builder, steps), over)
    else:
        return reduction.unroll(builder, steps)
    return reduction.having_reduced(steps, totals).finish(builder)


def _along_lanes(reduction: Reduction) -> list[int]:
    """The reduced iterator, if any, that runs within registers, and so is not unrolled."""
    space, reduced = reduction.space, reduction.reduced
    if scalable := [iterator for iterator, (_, flag) in space.items() if flag]:
        return [iterator for iterator in scalable if iterator in reduced]
    ends = {factor.iterators[-1] if factor.iterators else -1 for factor in reduction.factors}
    if len(ends) > 1 or (last := ends.pop()) not in reduced:
        return []
    width = space[reduction.kept[-1]][0] if reduction.kept else 1
    return [last] if len(reduction.factors) == 1 or space[last][0] >= width else []


def _pairwise(builder: Builder, reduction: Reduction, steps: list[int]) -> Operand:
    """Combines the one factor along `steps` in a balanced tree, so that the ops can overlap."""
    rest = tuple(iterator for iterator in reduction.space if iterator not in steps)
    terms = reduction.terms(builder, (*steps, *rest))
    points = itertools.product(*(range(reduction.space[iterator][0]) for iterator in steps))
    parts = [extract(builder, terms, *point) for point in points]
    while len(parts) > 1:
        pairs = [combine(builder, reduction.kind, *pair) for pair in zip(parts[::2], parts[1::2])]
        parts = [*pairs, *parts[2 * len(pairs) :]]
    return Operand(parts[0], rest)


def _on_tiles(builder: Builder, reduction: Reduction, keeps_order: bool) -> Value:
    """A chain of `acc + select(mask, a * b, -0)`, in which SME finds its outer products."""
    if reduction.acc is None:  # An outer product, whose masked elements become 0.
        reduction = reduction._replace(kind="add")
        zero = reduction.neutral(builder, reduction.kept)
        if reduction.mask and isinstance(reduction.element, FloatType):
            positive = arith.constant(builder, 0, zero.type)
            zero = select(builder, reduction.mask.value, zero, positive)
        reduction = reduction._replace(acc=zero)
    if not reduction.is_fused or (reduction.mask and not keeps_order):
        reduction = reduction.with_one_factor(builder)
    return reduction.unroll(builder, reduction.reduced)
