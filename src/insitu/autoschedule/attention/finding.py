"""Finds attention in structured ops, however a framework spelled it: a product whose result goes
only to a second one, through elementwise ops, reshapes and reductions along what that one sums.
Those reductions may also join the result later, as a divisor or a zero point's share does."""

from __future__ import annotations

import contextlib
import heapq
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ...analysis.indices import Prover
from ...dialects import arith, linalg
from ...dialects.common.slices import Slice, constant_int, kept_dimensions
from ...ir import CAST, INDEX, RESHAPE, SLICE, Operation, ShapedType, Value, bit_width
from ...ir.loops import Extent
from ...schedule.combiners import combiners, summed_product
from ...schedule.fuse_elementwise import computes_nothing, is_elementwise
from ...schedule.nest import Nest, axes, body_ops, has_simple_body
from ...schedule.pack import constant_behind
from ...schedule.shaped import are_equal
from ..cost_model import work
from ..steps import Steps
from .axes import Axis, Layout, regrouped, uncut
from .terms import Computed, Position, Read, Reduced, Scalar, Term, depending_on, walk

# These keep the work for each product bounded.
_MOST_OPS = 192  # In all the bodies. Quantizing takes a dozen each time.
_MOST_DEPTH = 12  # Of the ops behind an operand or a mask.
_MOST_BODY_OPS = 12
_LEAST_SCALE = 2.0**-12


class Attention(NamedTuple):
    last: Operation  # The second product, or an op that finishes or transposes its result.
    layout: Layout  # Of the result of `last`.
    result: Term
    mixed: Reduced  # The sum of `weights` times `values`, along the keys.
    weights: Term
    values: Term
    scores: Reduced  # The sum of `queries` times `keys`.
    queries: Term
    keys: Term  # Factors that are integers are given as they are before they are widened.

    @property
    def key(self) -> Axis:
        return self.mixed.axis

    @property
    def folds(self) -> list[Reduced]:
        """The reductions along the keys."""
        return [t for t in walk(self.result) if isinstance(t, Reduced) and t.axis is self.key]

    @property
    def given(self) -> list[Term]:
        """What the weights take from masks and biases."""
        scored = depending_on(self.scores, self.weights)
        return [
            operand
            for term in walk(self.weights)
            if term in scored and term.axes <= self.scores.axes and term is not self.scores
            for operand in term.operands
            if operand not in scored and self.key in operand.axes
        ]


class _Mismatch(Exception):
    pass


def find_attention(first: Operation, steps: Steps) -> Attention | None:
    """The attention whose scores `first` computes."""
    for inside, second in _regions(first) if _is_product(first) else ():
        with contextlib.suppress(_Mismatch):
            return _Tracer(first, set(inside), second, steps).attention(inside[-1])
    return None


def _is_plain(op: Operation) -> bool:
    """Whether it is a structured op that a formula can stand for."""
    if not linalg.is_structured(op) or len(op.results) != 1:
        return False
    nest, body = Nest(op), body_ops(op)
    if not (nest.has_plain_operands and has_simple_body(op) and nest.covers(-1)):
        return False
    if any(isinstance(v.type, ShapedType) for inner in body for v in inner.operands):
        return False
    if len(body) > _MOST_BODY_OPS or any(len(inner.results) != 1 for inner in body):
        return False
    if 0 in nest.sizes or None in map(axes, nest.maps):
        return False
    for operand, read in zip(op.operands, nest.maps):
        if any(expr.is_constant and n != 1 for expr, n in zip(read.results, operand.type.shape)):
            return False
    return is_elementwise(nest) or (len(nest.reductions) == 1 and combiners(nest) is not None)


def _is_product(op: Operation) -> bool:
    if not linalg.is_structured(op) or len(op.operands) != 3 or not _is_plain(op):
        return False
    nest = Nest(op)
    if not nest.reductions or not summed_product(nest):
        return False
    return not any(map(constant_behind, nest.inputs))  # Weights have a layout of their own.


def _is_reshape(op: Operation) -> bool:
    if not op.has(SLICE):
        is_regrouping = op.has(RESHAPE) and "reassociation" in op.props
        return is_regrouping or op.has(CAST)
    source, box = op.operands[0], Slice.of(op)
    return all(
        (constant_int(offset), constant_int(stride)) == (0, 1)
        and are_equal(size, Extent(source, i))
        for i, (offset, size, stride) in enumerate(zip(*box))
    )


def _regions(first: Operation) -> list[tuple[list[Operation], Operation]]:
    """The ops that may be an attention, in order, and the second product among them. Only the last
    one's result is used elsewhere. The best choice comes first: it also writes the result as its
    reader takes it, narrowed and with the heads joined again."""
    inside, pending, seen = list[Operation](), [(first.order, first)], {first}
    second, ends, count = None, list[int](), 0
    while pending and count <= _MOST_OPS:
        _, op = heapq.heappop(pending)
        if op is not first and _is_product(op):
            if second:
                break
            second = op
        elif not (_is_reshape(op) or (_is_plain(op) and (not ends or _only_converts(op, seen)))):
            break
        inside.append(op)
        count += max(len(body_ops(op)), 1) if op.regions else 1
        if second and not pending and (not ends or _moves_or_narrows(op)):
            ends.append(len(inside))
        users = op.result.users() if len(op.result.uses) <= _MOST_OPS else []
        if not users or any(user.parent is not first.parent for user in users):
            break
        for user in set(users) - seen:
            seen.add(user)
            heapq.heappush(pending, (user.order, user))
    if second is None or not ends:
        return []
    between = (op for op in inside[1 : ends[0]] if op is not second)
    if not any(linalg.is_structured(op) and Nest(op).reductions for op in between):
        return []
    return [(inside[:end], second) for end in dict.fromkeys((ends[-1], ends[0]))]


def _only_converts(op: Operation, inside: set[Operation]) -> bool:
    """Whether it is elementwise, and all else that it reads is one number."""
    nest = Nest(op)
    return not nest.reductions and all(
        nest.visits_once(map) if value.op in inside else _number_in(value) is not None
        for value, map in zip(nest.inputs, nest.maps)
    )


def _moves_or_narrows(op: Operation) -> bool:
    if not linalg.is_structured(op):
        return False
    read = max(bit_width(value.type.element) for value in op.operands)
    return computes_nothing(op) or bit_width(op.result.type.element) < read


def _number_in(value: Value) -> float | None:
    """That of which it is a constant or a fill."""
    if (fill := value.op) and linalg.is_structured(fill) and computes_nothing(fill):
        made = fill.body.terminator.operands[0]
        value = fill.operands[made.index] if made in fill.body.args else made
    found = arith.uniform(value)
    return None if found is None else found.value


class _Tracer:
    def __init__(
        self, first: Operation, between: set[Operation], second: Operation, steps: Steps
    ) -> None:
        self.first, self.between, self.second, self.steps = first, between, second, steps
        self.prover = Prover()
        self.key, self.feature = (
            Axis(nest.extent(nest.reductions[0]), self.prover, can_be_cut=False)
            for nest in (Nest(second), Nest(first))
        )
        self.known: dict[tuple[Value, Layout, bool], Term] = {}
        self.products: dict[Operation, Reduced] = {}

    def attention(self, last: Operation) -> Attention:
        value, layout = last.result, None
        whole = [
            () if size == 1 else (Axis(Extent(value, axis), self.prover),)
            for axis, size in enumerate(value.type.shape)
        ]
        while layout != (layout := tuple(map(uncut, whole))):  # Until no axis is cut any more.
            self.known, self.products = {}, {}
            try:
                result = self.trace(value, layout, _MOST_DEPTH, is_mask=False)
            except _Mismatch:
                if layout == tuple(map(uncut, whole)):
                    raise
        scores, mixed = self.products.get(self.first), self.products.get(self.second)
        if mixed is None or scores is None:
            raise _Mismatch
        keys, queries = self._factors(scores, lambda term: self.key in term.axes)
        weights, values = self._factors(mixed, lambda term: _contains(term, scores))
        every = {axis for group in layout for axis in group}
        if mixed.axes != every or not weights.axes <= scores.axes or self.key not in values.axes:
            raise _Mismatch
        if not (self.key in weights.axes and self.feature in keys.axes & queries.axes):
            raise _Mismatch
        queries, keys = _with_the_scale_on_queries(scores, queries, keys)
        weights, values, queries, keys = map(_narrow, (weights, values, queries, keys))
        return Attention(last, layout, result, mixed, weights, values, scores, queries, keys)

    def _factors(self, product: Reduced, is_first: Callable[[Term], bool]) -> tuple[Term, Term]:
        left, right = product.operands[1].operands
        if is_first(left) == is_first(right) or _contains(product.operands[0], self.first):
            raise _Mismatch
        return (left, right) if is_first(left) else (right, left)

    def trace(self, value: Value, layout: Layout, depth: int, is_mask: bool) -> Term:
        """What does not follow from the scores is followed for `depth` ops, and then read."""
        if not isinstance(value.type, ShapedType) or arith.uniform(value) is not None:
            return Scalar(value.type.element, value)
        op, layout = value.op, tuple(map(uncut, layout))
        is_inside = op in self.between or op is self.second
        key = value, layout, is_mask and not is_inside
        if key not in self.known:
            found = None
            if op and is_inside:
                found = self._through(op, layout, _MOST_DEPTH, is_mask=True)
            elif op and depth and self._is_followed(op, layout, is_mask):
                found = self._through(op, layout, depth - 1, is_mask)
            if found is None and is_inside:
                raise _Mismatch
            self.known[key] = found or Read(value.type.element, value, layout)
        return self.known[key]

    def _is_followed(self, op: Operation, layout: Layout, is_mask: bool) -> bool:
        if _is_reshape(op):
            return True
        if not _is_plain(op) or Nest(op).reductions:
            return False
        if computes_nothing(op):
            return True
        if is_mask:  # Each block computes it again, if that is no more work than to store it.
            costs = self.steps.target.costs
            return (self.key,) in layout and work(op, costs) <= costs.store
        names = [inner.name for inner in body_ops(op) if inner.name != "arith.constant"]
        return names == ["arith.extf"] or (names == ["arith.mulf"] and self._scales(op))

    def _scales(self, op: Operation) -> bool:
        """Whether a multiplication is by one number, which may go to the other factor."""
        (product,) = op.body.terminator.operands
        for factor in product.op.operands if product.op and not self.steps.strict_fp else ():
            given = op.operands[factor.index] if factor in op.body.args else factor
            if _is_scale(_number_in(given)):
                return True
        return False

    def _through(self, op: Operation, layout: Layout, depth: int, is_mask: bool) -> Term | None:
        if linalg.is_structured(op):
            return self._structured(Nest(op), layout, depth, is_mask)
        source, found = op.operands[0], layout
        if op.name == "tensor.expand_shape":
            found = tuple(sum((layout[i] for i in g), ()) for g in op.props["reassociation"])
        elif op.name == "tensor.collapse_shape":
            found = () if layout else ((),) * source.type.rank
            for group, joined in zip(layout, op.props["reassociation"]):
                if (groups := regrouped(group, source, joined, self.prover)) is None:
                    return None
                found += groups
        elif op.has(SLICE):
            kept = kept_dimensions(Slice.of(op).shape, op.result.type.shape) or ()
            given = dict(zip(kept, layout))
            found = tuple(given.get(axis, ()) for axis in range(source.type.rank))
        is_ranked = getattr(source.type, "shape", None) is not None
        return self.trace(source, found, depth, is_mask) if is_ranked else None

    def _structured(self, nest: Nest, layout: Layout, depth: int, is_mask: bool) -> Term | None:
        op, is_product = nest.op, nest.op in (self.first, self.second)
        loops = {
            e.value: group for e, group in zip(nest.maps[-1].results, layout) if e.kind == "dim"
        }
        summed = self.feature if op is self.first else self.key
        if nest.reductions:
            own = Axis(nest.extent(nest.reductions[0]), self.prover)
            if own.length != summed.length or any(summed in group for group in layout):
                return None
            loops[nest.reductions[0]] = (summed,)
        terms: dict[Value, Term] = {}
        for operand, map, argument in zip(op.operands, nest.maps, op.body.args):
            given = tuple(loops.get(e.value, ()) if e.kind == "dim" else () for e in map.results)
            if argument.uses:
                terms[argument] = self.trace(operand, given, depth, is_mask and not is_product)

        def term_of(value: Value) -> Term:
            return terms.get(value) or Scalar(value.type, value)

        for inner in body_ops(op):
            if inner.name == "linalg.index":
                terms[inner.result] = Position(INDEX, loops.get(inner.props["dim"], ()))
            elif inner.name != "arith.constant":
                operands = tuple(term_of(operand) for operand in inner.operands)
                terms[inner.result] = Computed(
                    inner.result.type, inner.name, inner.props, op.loc, operands=operands
                )
        if not nest.reductions:
            return term_of(op.body.terminator.operands[0])
        (combiner,) = combiners(nest) or []
        operands = term_of(op.body.args[-1]), term_of(combiner.term)
        found = Reduced(operands[0].type, combiner.op.name, summed, op, operands=operands)
        # Scores at two places would mean a reduction along another axis than that of the keys.
        if summed not in operands[1].axes or self.products.setdefault(op, found) is not found:
            return None
        return found


def _contains(term: Term, part: Term | Operation) -> bool:
    return any(each is part or getattr(each, "origin", None) is part for each in walk(term))


def _narrow(factor: Term) -> Term:
    return factor.operands[0] if factor.is_op(*arith.INTEGER_EXTENSIONS) else factor


def _is_scale(number: float | None) -> bool:
    return number is not None and _LEAST_SCALE <= abs(number) <= 1


def _with_the_scale_on_queries(scores: Reduced, queries: Term, keys: Term) -> tuple[Term, Term]:
    """`q * (k * c)` becomes `(q * c) * k`, so that the keys are read where they lie."""
    if keys.is_op("arith.mulf"):
        for scale, rest in (keys.operands, keys.operands[::-1]):
            if _is_scale(scale.number):
                queries, keys = replace(keys, operands=(queries, scale)), rest
                break
    scores.operands[1].operands = queries, keys
    return queries, keys
