"""Runs a chain of kernels a strip at a time, so that what passes between them never exists whole:
rows through convolutions, or a block of queries through attention and the layers after it.

Narrower strips take less memory, but read the weights more often and compute more overlap twice.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...dialects import linalg, scf, tensor
from ...ir import Builder, Operation, Value, byte_size
from ..chain import Link, Tiles, chain, retire
from ..nest import Nest, plain_axes
from ..spans import Box, Span, whole
from .footprint import is_kernel, size_in_bytes, storage_of, takes_room
from .steps import Steps, kind, require, require_sizes, require_vectorizable
from .traits import is_vectorizable, work

_MOST_LINKS = 160
# The most time that a stream may take, as a multiple of the time of its ops one after another.
_TIME_FOR_SPEED = 1.0
_TIME_FOR_MEMORY = 1.4
_SHARE_WORTH_SAVING = 0.85
# For each cycle: vector ops started, and bytes that come from beyond the second cache.
_OPS = 2
_BYTES = 16


@kind("stream")
class Stream(NamedTuple):
    """Runs an op, and the producers before it up to a `count` in all, in strips of `size` along
    one `loop`. Gives the ops in the strip."""

    loop: int
    size: int
    count: int

    def apply(self, nests: Sequence[Nest], steps: Steps) -> Sequence[Operation]:
        root = nests[0]
        require_vectorizable(root)
        require(_can_end_a_chain(root), root, "it has no single result of static shape")
        require_sizes(root, "loop", {self.loop: self.size}, root.parallels)
        extent = root.sizes[self.loop] or 1
        require(self.size < extent, root, f"'size' has to be below {extent}")
        links = list(itertools.islice(_chain(root, self.loop, self.size), max(self.count, 1)))
        require(links, root, "it cannot be cut along that loop")
        builder, type = Builder.before(root.op), root.op.result.type
        blank = tensor.empty(builder, type.static_shape, type.element)
        loop = scf.build_for(builder, 0, -(-extent // self.size), 1, [blank])
        tiles = Tiles(builder.inside(loop.body), loop.body.args[0])
        tiles.builder.op("scf.yield", [tiles.compute_into(links, loop.body.args[1])])
        retire(links, loop.result)
        return tiles.structured


def _can_end_a_chain(nest: Nest) -> bool:
    return len(nest.op.results) == 1 and nest.op.result.type.is_static and nest.covers(-1)


def _chain(root: Nest, loop: int, size: int) -> Iterator[Link]:
    box, axis = list(whole(root.op.result)), plain_axes(root.maps[-1])[loop]
    box[axis] = Span(size, 0, 0, box[axis].size - size, size)
    links = chain(root.op, tuple(box), lambda link: not (link.stays and is_kernel(link.op)))
    return itertools.islice(links, _MOST_LINKS)


class _Choice(NamedTuple):
    memory: int
    time: float
    plan: Stream


def stream(root: Nest, steps: Steps, least_bytes: int) -> Sequence[Operation]:
    """The ops in the new loop; none if no stream pays. Smaller temporaries do not matter."""
    if not _can_end_a_chain(root) or not is_vectorizable(root):
        return []
    if not any(size_in_bytes(value) >= least_bytes for value in _temporaries_behind(root.op)):
        return []
    choices = []
    for loop in root.parallels:
        for size in _sizes(root.sizes[loop] or 1):
            choice, strip_bytes = _best_prefix(root, loop, size, steps, least_bytes)
            choices += [choice] if choice else []
            enough = choice.memory // 6 if choice and steps.saves_memory else 0
            if choice is None or strip_bytes <= max(enough, least_bytes // 2):
                break
    return steps.run(min(choices).plan, root) if choices else []


def _temporaries_behind(op: Operation) -> Iterator[Value]:
    """A quick look, so that most ops are passed over at once."""
    found = dict.fromkeys([op])
    pending = [op]
    for consumer in pending:
        for operand in consumer.operands:
            if (producer := operand.op) and producer.parent is op.parent and producer not in found:
                found[producer] = None
                pending += [producer] if len(pending) < _MOST_LINKS else []
                yield from [operand] if takes_room(operand) else []


def _sizes(extent: int) -> Iterator[int]:
    """About halving. The last strip overlaps the one before it unless the size is a divisor."""
    most = -(-extent // 2)
    while extent > 1:
        divisors = (size for size in range(most, most * 3 // 4, -1) if extent % size == 0)
        yield (size := next(divisors, most))
        if size == 1:
            return
        most = -(-size // 2)


def _best_prefix(
    root: Nest, loop: int, size: int, steps: Steps, least_bytes: int
) -> tuple[_Choice | None, int]:
    """Where to end the chain, and how much memory its strips then take."""
    links, trips = list(_chain(root, loop, size)), -(-(root.sizes[loop] or 1) // size)
    allowed = _TIME_FOR_MEMORY if steps.saves_memory else _TIME_FOR_SPEED
    # The most that any op from here on would need at once, if it were left out.
    needs = (_own_bytes(link.op) for link in reversed(links))
    left_out = [*itertools.accumulate(needs, max)][::-1] + [0]
    inputs: dict[Value, int] = {}
    held = _bytes_if_temporary(root.op.result)
    best, best_strip, strip, kernels, before, after = None, 0, 0, 0, 0.0, 0.0
    for count, link in enumerate(links, 1):
        op = link.op
        held -= inputs.pop(op.result, 0)
        for value in _tensors_of(op):
            if value not in inputs and value.block is root.op.parent:
                inputs[value] = _bytes_if_temporary(value)
                held += inputs[value]
        strip = max(strip, _strip_bytes(link))
        kernels += is_kernel(op)
        if linalg.is_structured(op):
            whole_time, strip_time = _cycles(link, steps)
            before += 0 if link.stays else whole_time
            after += trips * strip_time
        if count > 1 and takes_room(op.result) and not link.stays:
            is_distant = size_in_bytes(op.result) >= steps.target.l2_bytes // 2
            before += 2 * size_in_bytes(op.result) / _BYTES * is_distant
        memory = max(held + strip, left_out[count])
        if kernels and after <= allowed * before and not _splits_a_kernel(links, count):
            saves = left_out[0] >= least_bytes and memory <= _SHARE_WORTH_SAVING * left_out[0]
            if saves and (best is None or memory < best.memory):
                best, best_strip = _Choice(memory, after / before, Stream(loop, size, count)), strip
    return best, best_strip


def _splits_a_kernel(links: Sequence[Link], count: int) -> bool:
    """Whether the next op is one whose whole result would not otherwise be stored."""
    following = links[count].op if count < len(links) else None
    return following is not None and not takes_room(following.result) and bool(following.operands)


def _tensors_of(op: Operation) -> list[Value]:
    return [storage_of(operand) for operand in op.operands if size_in_bytes(operand)]


def _bytes_if_temporary(value: Value) -> int:
    return size_in_bytes(value) if takes_room(value) else 0


def _own_bytes(op: Operation) -> int:
    return sum(map(_bytes_if_temporary, {op.result, *_tensors_of(op)}))


def _box_bytes(value: Value, box: Box) -> int:
    return math.prod(span.size for span in box) * byte_size(value.type.element)


def _strip_bytes(link: Link) -> int:
    parts = {link.op.result: link.part.made, **dict(zip(link.op.operands, link.part.needs))}
    return sum(
        _box_bytes(value, box)
        for value, box in parts.items()
        if box and box != whole(value) and takes_room(value)
    )


def _cycles(link: Link, steps: Steps) -> tuple[float, float]:
    """Of a structured op as it is, and of one strip of it."""
    op, part = link.op, link.part
    nest, lanes = Nest(op), steps.target.vector_bits // 8 // byte_size(op.result.type.element)
    each = max(work(op) - is_kernel(op), 1) / lanes / _OPS
    again = sum(
        size_in_bytes(operand)
        for operand, need in zip(nest.inputs, part.needs)
        if need and not any(span.moves for span in need)
    )
    # What stays in the second cache comes again much faster.
    reading = again / _BYTES / (1 if again > steps.target.l2_bytes // 4 else 4)
    row, full = part.made[-1].size, op.result.type.static_shape[-1]
    waste = 1 if row == full else -(-row // (2 * lanes)) * 2 * lanes / row
    return (
        math.prod(size or 1 for size in nest.sizes) * each + reading,
        math.prod(span.size for span in part.loops) * each * waste + reading,
    )
