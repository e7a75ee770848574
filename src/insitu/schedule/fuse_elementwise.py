"""Elementwise fusion: a consumer computes the elements of its inputs instead of loading them.

    %t = generic ins(%a) { exp }          =>     %r = generic ins(%a, %b) { exp; add }
    %r = generic ins(%t, %b) { add }

A transpose, broadcast, fill or copy is an elementwise op that computes nothing, so fusing one
only changes an indexing map. So does looking through a reshape that adds or drops unit dimensions.
All the producers of one consumer are chosen first, and its body is then built once.
"""

from __future__ import annotations

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..dialects import affine, arith, linalg, tensor
from ..ir import I1, AffineMap, Builder, DenseAttr, Operation, TensorType, Value
from ..ir.bodies import copy_body
from ..provenance import fused
from .lanes import ELEMENTS
from .nest import ZERO, Nest, Refusal, axes, body_ops, has_simple_body, plain_axes
from .shaped import replace

# A consumer takes in no more scalar ops than this; the rest of a longer chain becomes another op.
_MOST_OPS = 256

# An operand, and where in it each iteration of the consumer reads.
Read = tuple[Value, AffineMap]


class Candidate(NamedTuple):
    consumer: Nest
    producer: Nest
    map: AffineMap  # From the consumer's loops to the producer's result.
    is_last_use: bool  # Whether fusion would leave the producer unused.

    @property
    def repeats_work(self) -> bool:
        return not (self.is_last_use and self.consumer.visits_once(self.map))


def computes_nothing(op: Operation) -> bool:
    return all(inner.name == "arith.constant" for inner in body_ops(op))


def repeats_no_work(candidate: Candidate) -> bool:
    return computes_nothing(candidate.producer.op) or not candidate.repeats_work


def fuse_elementwise(
    op: Operation, is_worthwhile: Callable[[Candidate], bool] = repeats_no_work
) -> Operation:
    """Fuse the producers of the op's inputs, and theirs in turn. Returns what stands for `op`."""
    nest = Nest.given_to("fuse into", op)
    if not nest.on_tensors or not nest.has_plain_operands:
        raise Refusal("fuse into", op, "it does not work on dense tensors")
    fusion = _Fusion(nest, is_worthwhile)
    if not fusion.sources:
        return op
    built = fusion.build()
    replace(op, built.results)
    return built


def fuse_elementwise_ops(
    root: Operation, is_worthwhile: Callable[[Candidate], bool] = repeats_no_work
) -> None:
    """Fuse throughout `root`. Going backwards, each chain is built once, at its end."""
    for op in filter(can_fuse_into, reversed(root.walk())):
        fuse_elementwise(op, is_worthwhile)


def can_fuse_into(op: Operation) -> bool:
    is_candidate = bool(op.parent and op.results) and linalg.is_structured(op)
    return is_candidate and Nest(op).has_plain_operands


class _Source(NamedTuple):
    """How a read is computed: by `op`, from other reads (None for operands that it ignores)."""

    op: Operation
    reads: Sequence[Read | None]
    loops: AffineMap | None = None  # From the consumer's loops to those of a structured `op`.


class _Fusion:
    def __init__(self, consumer: Nest, is_worthwhile: Callable[[Candidate], bool]) -> None:
        self.consumer = consumer
        self.is_worthwhile = is_worthwhile
        self.sources: dict[Read, _Source] = {}
        self.maps: dict[Value, dict[AffineMap, None]] = {}
        self.vanishing_uses: Counter[Value] = Counter()
        self.queue: list[tuple[float, int, Read]] = []
        self.tickets = itertools.count()
        self.reads = _reads(consumer, consumer.maps[: consumer.input_count])
        self.overwritten = [
            position
            for position in consumer.op.span("outputs")
            if not consumer.reads(position) and consumer.covers(position)
        ]
        dests = [consumer.op.operands[position] for position in self.overwritten]
        self._request(self.reads, consumer.inputs + dests)
        self._choose()

    def _request(self, reads: Sequence[Read | None], released: Sequence[Value]) -> None:
        self.vanishing_uses.update(released)
        for read in filter(None, reads):
            value, map = read
            if map not in (known := self.maps.setdefault(value, {})):
                known[map] = None
                if (op := value.op) is not None:
                    # Latest first, so that all users of a producer are decided before it.
                    rank = -op.order if op.parent is self.consumer.op.parent else float("inf")
                    heapq.heappush(self.queue, (rank, next(self.tickets), read))

    def _choose(self) -> None:
        room = _MOST_OPS - len(body_ops(self.consumer.op))
        while self.queue and room > 0:
            value, map = read = heapq.heappop(self.queue)[2]
            vanishes = (
                len(value.uses) == self.vanishing_uses[value]
                and value.block is self.consumer.op.parent
            )
            is_last_use = vanishes and len(self.maps[value]) == 1
            if (joint := value.defined_by("tensor.concat")) and (part := _part_read(joint, map)):
                self.sources[read] = _Source(joint, [part])
                room -= 1
                self._request([part], part[:1] if vanishes else ())
            elif source := self._source(value, map, is_last_use):
                self.sources[read] = source
                cost = len(body_ops(source.op)) if source.loops else 0
                room -= max(cost, any(source.reads))
                self._request(source.reads, source.op.operands if is_last_use else ())

    def _source(self, value: Value, map: AffineMap, is_last_use: bool) -> _Source | None:
        op = value.op
        assert op is not None
        if not isinstance(value.type, TensorType):
            return None
        if op.name == "tensor.splat" or splat_of(value):
            return _Source(op, ())
        if op.name in tensor.REASSOCIATIONS:
            through = _through_reshape(op, map)
            return _Source(op, [(op.operands[0], through)]) if through else None
        if not linalg.is_structured(op) or not is_elementwise(producer := Nest(op)):
            return None
        # Two compound maps could compose to a plain loop that is shorter than its operand.
        if map.positions is None and any(axes(inner) is None for inner in producer.maps):
            return None
        if not self.is_worthwhile(Candidate(self.consumer, producer, map, is_last_use)):
            return None
        found = plain_axes(producer.maps[-1])
        exprs = [map.results[found[i]] if i in found else ZERO for i in range(len(producer.sizes))]
        loops = AffineMap(map.dim_count, 0, exprs)
        composed = [inner.compose(loops) for inner in producer.maps]
        return _Source(op, _reads(producer, composed), loops)

    def build(self) -> Operation:
        nest, builder = self.consumer, Builder.before(self.consumer.op)
        inlined = (source.op.loc for source in self.sources.values() if source.loops)
        builder.loc = fused(nest.op.loc, *inlined)
        loaded = [
            (value, map)
            for value, maps in self.maps.items()
            for map in maps
            if (value, map) not in self.sources and isinstance(value.type, TensorType)
        ]
        loaded += _bounds_of_lost_loops(builder, nest, [map for _, map in loaded])

        def body(inside: Builder, arguments: list[Value]) -> list[Value]:
            scalars = dict(zip(loaded, arguments))
            old = nest.op.body.args
            mapping = dict(zip(old[nest.input_count :], arguments[len(loaded) :]))
            for argument, read in zip(old, self.reads):
                if read:
                    mapping[argument] = self._scalar(inside, read, scalars)
            return copy_body(inside, nest.op.body, mapping)

        inputs, maps = [value for value, _ in loaded], [map for _, map in loaded]
        maps += nest.output_maps
        outputs = list(map(self._destination, nest.op.span("outputs")))
        return linalg.build_generic(builder, inputs, outputs, maps, nest.iterators, body)

    def _destination(self, position: int) -> Value:
        """In a chain of updates in place, the fused op writes where the first of them did."""
        dest = self.consumer.op.operands[position]
        inlined = {source.op for source in self.sources.values() if source.loops}
        while position in self.overwritten and dest.op is not None and dest.op in inlined:
            dest = dest.op.operands[-1]
        return dest

    def _scalar(self, builder: Builder, read: Read, scalars: dict[Read, Value]) -> Value:
        """The element that `read` stands for. `_MOST_OPS` bounds the recursion."""
        if read not in self.sources:
            return scalars.get(read, read[0])
        if read not in scalars:
            op, reads, loops = self.sources[read]
            inputs = {i: self._scalar(builder, r, scalars) for i, r in enumerate(reads) if r}
            if loops:
                scalars[read] = _inline_producer(builder, op, inputs, loops)
            elif splat := splat_of(op.result):
                scalars[read] = arith.constant(builder, splat.splat())
            else:
                scalars[read] = inputs[0] if inputs else op.operands[0]
        return scalars[read]


def is_elementwise(nest: Nest) -> bool:
    """Whether each iteration computes one element of the op's only result, with no effects."""
    return (
        len(nest.op.results) == 1
        and not nest.reductions
        and nest.covers(nest.input_count)
        and nest.has_plain_operands
        and has_simple_body(nest.op)
    )


def splat_of(value: Value) -> DenseAttr | None:
    """The constant, if all of its elements are one number of a common type."""
    attribute = arith.constant_attr(value)
    if isinstance(attribute, DenseAttr) and attribute.is_splat and value.type.element in ELEMENTS:
        return attribute
    return None


def _reads(nest: Nest, maps: Sequence[AffineMap]) -> list[Read | None]:
    pairs = enumerate(zip(nest.op.operands, maps))
    return [read if nest.reads(position) else None for position, read in pairs]


def only_moves_unit_axes(reshape: Operation) -> bool:
    before, after = reshape.operands[0].type.shape, reshape.result.type.shape
    return [size for size in before if size != 1] == [size for size in after if size != 1]


def _through_reshape(op: Operation, map: AffineMap) -> AffineMap | None:
    """The map onto the source of a reshape that only adds or drops unit dimensions."""
    source, result = op.operands[0].type, op.result.type
    if not isinstance(source, TensorType) or source.encoding:
        return None
    if not only_moves_unit_axes(op):
        return None
    kept = (expr for expr, size in zip(map.results, result.shape) if size != 1)
    return AffineMap(map.dim_count, 0, [ZERO if size == 1 else next(kept) for size in source.shape])


def _part_read(concat: Operation, map: AffineMap) -> Read | None:
    """The part of a concatenation that is read at a constant place along its axis."""
    axis, exprs = concat.props["dim"], list(map.results)
    if not exprs[axis].is_constant or any(
        part.type.shape[axis] is None for part in concat.operands
    ):
        return None
    place = exprs[axis].value
    for part in concat.operands:
        if 0 <= place < (size := part.type.shape[axis] or 0):
            exprs[axis] = ZERO + place
            return part, AffineMap(map.dim_count, 0, exprs)
        place -= size
    return None


def _bounds_of_lost_loops(builder: Builder, nest: Nest, maps: Sequence[AffineMap]) -> list[Read]:
    """An operand that is never read, to bound the loops that no other operand bounds any more."""
    bounded = {loop for map in (*maps, *nest.output_maps) for loop in plain_axes(map)}
    lost = [loop for loop in range(len(nest.sizes)) if loop not in bounded]
    if not lost:
        return []
    shape = tensor.empty(builder, [nest.size(builder, loop) for loop in lost], I1)
    return [(shape, AffineMap.projection(len(nest.sizes), lost))]


def _inline_producer(
    builder: Builder, producer: Operation, inputs: dict[int, Value], loops: AffineMap
) -> Value:
    mapping = {producer.body.args[position]: value for position, value in inputs.items()}
    for op in body_ops(producer):
        if op.name != "linalg.index":
            builder.insert(op.clone(mapping))
            continue
        expr = loops.results[op.props["dim"]]
        indices = [
            builder.value("linalg.index", dim=loop) if loop in expr.dims() else 0
            for loop in range(loops.dim_count)
        ]
        mapping[op.result] = affine.expand(builder, expr, indices)
    (result,) = producer.body.terminator.operands
    return mapping.get(result, result)
