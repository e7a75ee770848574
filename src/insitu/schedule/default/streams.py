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
_TIME_FOR_SPEED = 1.01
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
    return itertools.islice(chain(root.op, tuple(box), _may_join), _MOST_LINKS)


def _may_join(link: Link) -> bool:
    """What others need too is computed again in the strips only if it is no part of a kernel."""
    fused = [v.op for v in link.op.operands if v.op and not takes_room(v) and len(v.uses) == 1]
    return not (link.stays and any(map(is_kernel, [link.op, *fused])))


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
    distant, (held, live) = steps.target.l2_bytes // 2, _liveness(links)
    # The most that is live at any op from here on, which stays so if those are left out.
    left_out = [*reversed([*itertools.accumulate(reversed(live), max)]), 0]
    best, best_strip, strip, kernels, before, after = None, 0, 0, 0, 0.0, 0.0
    for count, link in enumerate(links, 1):
        op = link.op
        strip = max(strip, _strip_bytes(link))
        kernels += is_kernel(op)
        if linalg.is_structured(op):
            whole_time, strip_time = _cycles(link, steps)
            before += 0 if link.stays else whole_time
            after += trips * strip_time
        if count > 1 and not link.stays and _bytes_if_temporary(op.result) >= distant:
            before += 2 * size_in_bytes(op.result) / _BYTES
        memory = max(held[count - 1] + strip, left_out[count])
        saves = left_out[0] >= least_bytes and memory <= _SHARE_WORTH_SAVING * left_out[0]
        if saves and kernels and after <= allowed * before and (not best or memory < best.memory):
            best, best_strip = _Choice(memory, after / before, Stream(loop, size, count)), strip
    return best, best_strip


def _liveness(links: Sequence[Link]) -> tuple[list[int], list[int]]:
    """For each link: the whole tensors of a stream that ends with it, and those that are live at
    it if there is no stream. Both in bytes."""
    root = links[0].op
    inputs: dict[Value, None] = {}
    stored = temporary = 0
    held, live = [], []
    for link in links:
        op = link.op
        if op.result in inputs:
            del inputs[op.result]
            stored -= _bytes_if_sliced(op.result)
            temporary -= _bytes_if_temporary(op.result)
        for value in (storage_of(operand) for operand in op.operands if size_in_bytes(operand)):
            if value not in inputs and value.block is root.parent:
                inputs[value] = None
                stored += _bytes_if_sliced(value)
                temporary += _bytes_if_temporary(value)
        held.append(stored + _bytes_if_temporary(root.result))
        live.append(temporary + (0 if link.stays else _bytes_if_temporary(op.result)))
    return held, live


def _bytes_if_temporary(value: Value) -> int:
    return size_in_bytes(value) if takes_room(value) else 0


def _bytes_if_sliced(value: Value) -> int:
    """A stream that only slices a result keeps it from being fused into its user."""
    is_computed = value.op is not None and linalg.is_structured(value.op)
    return size_in_bytes(value) if is_computed else _bytes_if_temporary(value)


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
