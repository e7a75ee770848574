"""Recognizes contractions and outer products in elementwise arithmetic.

multi_reduction <add> (broadcast(%a) * transpose(%b)), %c   =>   contract %a, %b, %c
"""

from __future__ import annotations

from collections.abc import Sequence

from ...dialects import arith
from ...dialects.vector.building import both, masked_value
from ...dialects.vector.types import dimensions, is_scalable
from ...ir import AffineMap, Builder, DenseAttr, Operation, Value, VectorType
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from .matching import on_maskable

TO_CONTRACT, TO_OUTERPRODUCT, FOLD_EXTENSIONS = RuleSet(), RuleSet(), RuleSet()

_PRODUCTS = ("arith.mulf", "arith.muli")
_MOST_REARRANGEMENTS = 8

_Factor = tuple[Value, tuple[int, ...]]  # With the iterator of each dimension.


def _origin(value: Value, iterators: Sequence[int]) -> _Factor:
    """The vector from before the transposes and broadcasts that only add leading dimensions."""
    for _ in range(_MOST_REARRANGEMENTS):
        if op := value.defined_by("vector.transpose"):
            order = op.props["permutation"]
            iterators = [iterators[order.index(axis)] for axis in range(len(order))]
        elif (op := value.defined_by("vector.broadcast")) and (rank := op.operands[0].type.rank):
            if dimensions(value.type)[-rank:] != dimensions(op.operands[0].type):
                break
            iterators = iterators[-rank:]
        else:
            break
        value = op.operands[0]
    return value, tuple(iterators)


def _is_contraction(factors: Sequence[_Factor], kept: Sequence[int], count: int) -> bool:
    """Each iterator has to be in two of the three operands, and one has to be reduced."""
    left, right = (set(iterators) for _, iterators in factors)
    reduced = set(range(count)) - set(kept)
    return bool(reduced) and reduced <= left & right and len(left | right) == count


def _contract(
    builder: Builder, factors: Sequence[_Factor], acc: _Factor, mask: Value | None, kind: str
) -> Value:
    operands = [*factors, acc]
    count = 1 + max(i for _, iterators in factors for i in iterators)
    return masked_value(
        builder,
        mask,
        "vector.contract",
        [value for value, _ in operands],
        indexing_maps=tuple(AffineMap.projection(count, iterators) for _, iterators in operands),
        iterator_types=tuple("parallel" if i in acc[1] else "reduction" for i in range(count)),
        kind=kind,
    )


def _is_zero(value: Value) -> bool:
    number = arith.constant_attr(value)
    return isinstance(number, DenseAttr) and number.is_splat and number.splat().value == 0


@on_maskable(TO_CONTRACT, "vector.multi_reduction")
def _sum_of_products(rewriter: Rewriter, op: Operation, mask: Value | None) -> Outcome:
    """Terms that are replaced by zero in some lanes make a masked contraction."""
    terms, acc = op.operands
    choice = terms.defined_by("arith.select")
    if choice and isinstance(choice.operands[0].type, VectorType) and _is_zero(choice.operands[2]):
        mask, terms = both(rewriter, mask, choice.operands[0]), choice.operands[1]
    product, every = terms.defined_by(*_PRODUCTS), tuple(range(terms.type.rank))
    if product is None or op.props["kind"] != "add" or not op.props["reduction_dims"]:
        return None
    kept = tuple(axis for axis in every if axis not in op.props["reduction_dims"])
    return _contract(rewriter, [(v, every) for v in product.operands], (acc, kept), mask, "add")


def _operands(contract: Operation) -> list[_Factor]:
    maps = contract.props["indexing_maps"]
    return [(value, map.positions) for value, map in zip(contract.operands, maps)]


@on_maskable(TO_CONTRACT, "vector.contract")
def _absorb_rearrangements(rewriter: Rewriter, op: Operation, mask: Value | None) -> Outcome:
    *factors, acc = _operands(op)
    for side, factor in enumerate(factors):
        simpler = [*factors[:side], _origin(*factor), *factors[side + 1 :]]
        if simpler != factors and _is_contraction(simpler, acc[1], len(op.props["iterator_types"])):
            return _contract(rewriter, simpler, acc, mask, op.props["kind"])
    return None


@on_maskable(FOLD_EXTENSIONS, "vector.contract")
def _absorb_extensions(rewriter: Rewriter, op: Operation, mask: Value | None) -> Outcome:
    *factors, acc = _operands(op)
    narrow = [
        (extension.operands[0], iterators)
        for value, iterators in factors
        if (extension := value.defined_by("arith.extf", "arith.extsi"))
        and value.type.element is acc[0].type.element
    ]
    if len(narrow) < 2 or narrow[0][0].type.element is not narrow[1][0].type.element:
        return None
    return _contract(rewriter, narrow, acc, mask, op.props["kind"])


def _outer_factors(product: Operation) -> list[Value] | None:
    if not isinstance(product.result.type, VectorType) or product.result.type.rank != 2:
        return None
    found = {
        iterators: value for value, iterators in (_origin(v, (0, 1)) for v in product.operands)
    }
    if found.keys() != {(0,), (1,)} or is_scalable(found[0,].type) > is_scalable(found[1,].type):
        return None
    return [found[0,], found[1,]]


@TO_OUTERPRODUCT.on(*_PRODUCTS)
def _outer_product(rewriter: Rewriter, op: Operation) -> Outcome:
    factors = _outer_factors(op)
    return factors and rewriter.value("vector.outerproduct", factors)


@TO_CONTRACT.on("arith.addf", "arith.addi")
def _one_term(rewriter: Rewriter, op: Operation) -> Outcome:
    """A matrix product over one term is vectorized without a reduction. It is an outer product."""
    for acc, term in (op.operands, op.operands[::-1]):
        product = term.defined_by(*_PRODUCTS)
        if product and len(term.uses) == 1 and (factors := _outer_factors(product)):
            return rewriter.value("vector.outerproduct", [*factors, acc])
    return None
