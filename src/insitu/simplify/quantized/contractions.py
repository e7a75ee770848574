"""Takes zero points and scales out of a sum of products, which leaves one of narrow integers.

    sum((x - zx) * sx * (w - zw) * sw)
=>  (sum(x * w) - zx * (sum(w) - count * zw) - zw * sum(x)) * (sx * sw)

Between integers that holds however the sums wrap around. A sum of floats is rewritten only if its
integer cannot. What depends on constants alone is left for `precompute`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

from ...analysis.indices import Prover
from ...dialects import arith, linalg, tensor
from ...dialects.common.slices import Index
from ...ir import I1, I32, AffineMap, Builder, FloatType, Operation, Type, Value
from ...ir.affine import dim
from .scaled import NARROW, Scaled, as_scaled, bounds, resized, type_range
from .terms import (
    Load,
    Term,
    call,
    emit,
    emit_scalar,
    evaluate,
    loops_of,
    moved,
    number,
    operands_of,
    renumbered,
    stored,
    tensor_loads,
    whole,
)
from .tracing import Tracer, axes_of, is_elementwise, is_plain


def is_raw_contraction(op: Operation) -> bool:
    """Whether its body only widens two narrow integers, and adds their product to the result."""
    if not is_plain(op) or len(op.operands) != 3 or len(op.body.ops) != 5:
        return False
    add = op.body.terminator.operands[0].defined_by("arith.addi")
    running, terms = op.body.args[2], add.operands if add else []
    product = terms[terms[0] is running].defined_by("arith.muli") if running in terms else None
    factors = product.operands if product else []
    widenings = filter(None, (x.defined_by(*arith.INTEGER_EXTENSIONS) for x in factors))
    sources = {widening.operands[0] for widening in widenings}
    return sources == set(op.body.args[:2]) and all(source.type in NARROW for source in sources)


def fold_contraction(op: Operation, tracer: Tracer) -> bool:
    """Says whether the op was one of two scaled factors, and so was replaced."""
    factors, written = _factors(op, tracer), linalg.indexing_maps(op)[-1].positions
    if factors is None or written is None:
        return False
    ranges, type = linalg.loop_ranges(op), op.result.type.element
    reduced = [loop for loop in range(len(ranges)) if loop not in written]
    if not _can_leave_the_sum(factors, reduced):
        return False
    if is_real := isinstance(type, FloatType):
        count = math.prod(ranges[loop] or _most_trips(op, loop) for loop in reduced)
        if count * factors[0].magnitude * factors[1].magnitude > type_range(I32)[1]:
            return False

    root, bias = (not is_real and _bias_after(op, tracer)) or (op, None)
    builder, start = Builder.before(root), op.operands[-1]
    sums = _Sums(builder, op, factors, written, I32 if is_real else type)
    total = sums.centered(None if is_real else start, bias and moved(bias, [*map(dim, written)]))
    if is_real:
        total = call("sitofp", total, type=type)
        if scales := [factor.scale for factor in factors if factor.scale]:
            scale = reduce(lambda a, b: call("mulf", a, b), scales)
            total = call("mulf", total, stored(builder, scale, sums.sizes))
        if (first := evaluate(tracer.term(start))) is None or first.any():
            total = call("addf", total, Load(start, tuple(map(dim, written))))
    result = emit(builder, renumbered(total, written), [sums.sizes[loop] for loop in written])
    root.replace_with([tensor.cast(builder, result, root.result.type)])
    if root is not op:
        op.erase()
    return True


def _most_trips(op: Operation, loop: int) -> float:
    prover, pairs = Prover(), zip(op.operands, linalg.indexing_maps(op))
    sizes = [
        prover.size(x, map.results.index(dim(loop))) for x, map in pairs if dim(loop) in map.results
    ]
    return min((end for end in map(prover.most, sizes) if end is not None), default=math.inf)


def _factors(op: Operation, tracer: Tracer) -> tuple[Scaled, Scaled] | None:
    """The constant one, if any, is second."""
    running, (result,) = op.body.args[-1], op.body.terminator.operands
    add = result.defined_by("arith.addi", "arith.addf")
    if add is None or running not in add.operands or len(running.uses) != 1:
        return None
    product = tracer.in_body(op, add.operands[add.operands[0] is running])
    found = (
        [as_scaled(factor) for factor in operands_of(product, "muli", "mulf")] if product else []
    )
    if not found or found[0] is None or found[1] is None:
        return None
    if is_raw_contraction(op):
        return None
    x, w = found[0], found[1]
    return (w, x) if arith.constant_attr(x.codes.value) else (x, w)


def _can_leave_the_sum(factors: Sequence[Scaled], reduced: Sequence[int]) -> bool:
    parameters = [term for factor in factors for term in (factor.zero, factor.scale) if term]
    if any(loops_of(term).intersection(reduced) for term in parameters):
        return False
    return all(any(dim(loop) in factor.codes.at for factor in factors) for loop in reduced)


def _bias_after(op: Operation, tracer: Tracer) -> tuple[Operation, Term] | None:
    """The only user, if it adds something smaller to the result; and that, over the same axes."""
    if len(op.result.uses) != 1:
        return None
    (user,) = op.result.users()
    if user.parent is not op.parent or not is_elementwise(user):
        return None
    # The ops between the two have not been visited yet.
    for value in linalg.inputs(user):
        if value is not op.result and value.op and is_elementwise(value.op):
            tracer.visit(value.op)
    term = tracer.of_elementwise(user)
    pair = operands_of(term, "addi") if term and user.result.type is op.result.type else ()
    for total, bias in (pair, pair[::-1]) if pair else ():
        if total == whole(op.result) and loops_of(bias) < axes_of(op.result):
            return user, bias
    return None


class _Sums:
    """Builds the sums of one contraction. Its terms are over that op's loops."""

    def __init__(
        self,
        builder: Builder,
        op: Operation,
        factors: tuple[Scaled, Scaled],
        written: Sequence[int],
        type: Type,
    ) -> None:
        self.builder, self.written, self.type = builder, written, type
        self.sizes: dict[int, Index] = dict(zip(written, tensor.sizes(builder, op.operands[-1])))
        for codes in (factor.codes for factor in factors):
            for expr, size in zip(codes.at, tensor.sizes(builder, codes.value)):
                if expr.kind == "dim":
                    self.sizes.setdefault(expr.value, size)
        self.reduced = sorted(set(self.sizes) - set(written))
        self.x, self.w = factors[0], self._recentered(factors[1])

    def centered(self, start: Value | None, bias: Term | None) -> Term:
        x, w, type = self.x, self.w, self.type
        product = call("muli", x.widened(type), w.widened(type))
        loops = range(len(self.sizes))
        total: Term = Load(
            _sum(self.builder, product, loops, self.written, self.sizes, start),
            tuple(map(dim, self.written)),
        )
        if x.zero:
            weights = self._sum_of(w)
            if w.zero:
                weights = call("subi", weights, call("muli", self._count(), resized(w.zero, type)))
            excess = call("muli", resized(x.zero, type), self._stored(weights))
            bias = call("subi", bias or number(0, type), excess)
        if bias:
            total = call("addi", total, self._stored(bias))
        if w.zero:
            excess = call("muli", self._stored(resized(w.zero, type)), self._sum_of(x))
            total = call("subi", total, self._stored(excess))
        return total

    def _stored(self, term: Term) -> Term:
        return stored(self.builder, term, self.sizes)

    def _recentered(self, w: Scaled) -> Scaled:
        """Unsigned constants around the middle of their range become signed ones around 0."""
        middle, constant = (w.range[1] + 1) // 2, w.codes.value
        if w.is_signed or bounds(w.zero) != (middle, middle) or not arith.constant_attr(constant):
            return w
        if len(constant.uses) > 1:
            return w  # They would be held twice.
        flipped = call("xori", whole(constant), number(-middle, w.codes.type))
        signed = emit(self.builder, flipped, tensor.sizes(self.builder, constant))
        return Scaled(Load(signed, w.codes.at), True)

    def _count(self) -> Term:
        count = arith.combine(self.builder, "muli", 1, *(self.sizes[i] for i in self.reduced))
        return call("index_cast", Load(count), type=self.type)

    def _sum_of(self, factor: Scaled) -> Term:
        """Over the contraction's reductions."""
        (value, at), reduced = factor.codes, set(self.reduced)
        summed = [expr for expr in at if expr.dims() & reduced]
        if len(summed) == len(reduced) and set(summed) == set(map(dim, reduced)):
            # In the tensor's own axes, for which `precompute` has a quick way.
            kept = [axis for axis, expr in enumerate(at) if expr not in summed]
            term = factor._replace(codes=whole(value)).widened(self.type)
            sizes = dict(enumerate(tensor.sizes(self.builder, value)))
            found = _sum(self.builder, term, range(len(at)), kept, sizes)
            return Load(found, tuple(at[axis] for axis in kept))
        kept = [loop for loop in self.written if loop in loops_of(factor.codes)]
        term, loops = factor.widened(self.type), [*kept, *self.reduced]
        return Load(_sum(self.builder, term, loops, kept, self.sizes), tuple(map(dim, kept)))


def _sum(
    builder: Builder,
    term: Term,
    loops: Sequence[int],
    kept: Sequence[int],
    sizes: dict[int, Index],
    start: Value | None = None,
) -> Value:
    """One op with these loops, of which the result has those that are `kept`."""
    if start is None:
        blank = tensor.empty(builder, [sizes[loop] for loop in kept], term.type)
        start = linalg.fill(builder, arith.constant(builder, 0, term.type), blank).result
    term, written = renumbered(term, loops), [loops.index(loop) for loop in kept]
    read = tensor_loads(term)
    bounded = {*written, *(e.value for load in read for e in load.at if e.kind == "dim")}
    if lost := [place for place in range(len(loops)) if place not in bounded]:
        window = tensor.empty(builder, [sizes[loops[place]] for place in lost], I1)
        read.append(Load(window, tuple(map(dim, lost))))  # It only gives those loops their sizes.

    def body(inner: Builder, elements: list[Value]) -> list[Value]:
        added = emit_scalar(inner, term, zip(read, elements))
        return [inner.value("arith.addi", [elements[-1], added])]

    maps = [AffineMap(len(loops), 0, load.at) for load in read]
    maps.append(AffineMap.projection(len(loops), written))
    iterators = ["parallel" if loop in kept else "reduction" for loop in loops]
    inputs = [load.value for load in read]
    return linalg.build_generic(builder, inputs, [start], maps, iterators, body).result
