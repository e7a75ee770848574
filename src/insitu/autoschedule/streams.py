"""Runs a chain of kernels a strip at a time, so that what passes between them never exists whole:
rows through convolutions, or a block of queries through attention and the layers after it.

Narrower strips take less memory, but read the weights more often and compute more overlap twice.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..dialects import linalg, scf, tensor
from ..ir import Builder, Operation, Value, byte_size
from ..schedule.chain import Link, Tiles, chain, retire
from ..schedule.nest import Nest, plain_axes
from ..schedule.pack import constant_behind
from ..schedule.spans import Box, Span, whole
from .cost_model import work
from .footprint import is_fused_into, is_kernel, size_in_bytes, storage_of, takes_room
from .steps import Steps, kind, require, require_sizes, require_vectorizable
from .traits import is_vectorizable

_MOST_LINKS = 160
# The most time that a stream may take, as a multiple of the time of its ops one after another.
_TIME_FOR_SPEED = 1.03
_TIME_FOR_MEMORY = 1.4
_MOST_WORK = 1.6  # Whatever it saves in trips to memory, as a stream for speed would too.
_GAIN_THAT_COUNTS = 1.015
_SHARE_WORTH_SAVING = 0.85
# For each cycle: vector ops started, and bytes that come from beyond the second cache.
_OPS = 2
_BYTES = 16
_PACKED_BYTES = 8


@kind("stream")
class Stream(NamedTuple):
    """Runs an op, and the producers before it up to a `count` in all, in strips of `size` along
    one `loop`: a parallel one, or the outermost reduction, whose order is then kept. Gives the ops
    in the strip."""

    loop: int
    size: int
    count: int  # type: ignore[assignment]  # Its name in scripts hides the method of tuples.

    def apply(self, nests: Sequence[Nest], steps: Steps) -> Sequence[Operation]:
        root = nests[0]
        require_vectorizable(root)
        require(_can_end_a_chain(root), root, "it has no single result of static shape")
        require_sizes(root, "loop", {self.loop: self.size}, [*root.parallels, *root.reductions[:1]])
        extent = root.sizes[self.loop] or 1
        require(self.size < extent, root, f"'size' has to be below {extent}")
        links = list(itertools.islice(_chain(root, self.loop, self.size), max(self.count, 1)))
        require(links, root, "it cannot be cut along that loop")
        if self.loop in root.reductions:
            return self._accumulate(root, links)
        builder, type = Builder.before(root.op), root.op.result.type
        blank = tensor.empty(builder, type.static_shape, type.element)
        loop = scf.build_for(builder, 0, -(-extent // self.size), 1, [blank])
        tiles = Tiles(builder.inside(loop.body), loop.body.args[0])
        tiles.builder.op("scf.yield", [tiles.compute_into(links, loop.body.args[1])])
        retire(links, loop.result)
        return tiles.structured

    def _accumulate(self, root: Nest, links: Sequence[Link]) -> Sequence[Operation]:
        """No element may count twice, so a last, shorter strip gets code of its own."""
        trips, rest = divmod(root.sizes[self.loop] or 1, self.size)
        members, last = {link.op for link in links}, Span.fixed(trips * self.size, rest)
        tail = _reducing(root, self.loop, last, lambda link: link.op in members)
        tail_links = list(tail) if rest else []
        builder = Builder.before(root.op)
        loop = scf.build_for(builder, 0, trips, 1, root.outputs)
        tiles, after = Tiles(builder.inside(loop.body), loop.body.args[0]), Tiles(builder)
        tiles.builder.op("scf.yield", [tiles.accumulate_into(links, loop.body.args[1])])
        retire(links, after.accumulate_into(tail_links, loop.result) if rest else loop.result)
        return [*tiles.structured, *after.structured]


def _can_end_a_chain(nest: Nest) -> bool:
    return len(nest.op.results) == 1 and nest.op.result.type.is_static and nest.covers(-1)


def _reducing(root: Nest, loop: int, span: Span, admits: Callable[[Link], bool]) -> Iterator[Link]:
    return chain(root.op, whole(root.op.result), admits, {loop: span})


def _chain(root: Nest, loop: int, size: int) -> Iterator[Link]:
    if loop in root.reductions:
        span = Span(size, 0, 0, ((root.sizes[loop] or 1) // size - 1) * size, size)
        return itertools.islice(_reducing(root, loop, span, _may_join), _MOST_LINKS)
    box, axis = list(whole(root.op.result)), plain_axes(root.maps[-1])[loop]
    box[axis] = Span(size, 0, 0, box[axis].size - size, size)
    return itertools.islice(chain(root.op, tuple(box), _may_join), _MOST_LINKS)


def _may_join(link: Link) -> bool:
    """What others need too is computed again in the strips only if it is no part of a kernel."""
    fused = [v.op for v in link.op.operands if v.op and not takes_room(v) and len(v.uses) == 1]
    return not (link.stays and any(map(is_kernel, [link.op, *fused])))


class _Choice(NamedTuple):
    memory: int  # At the stream, or at the ops before it that it leaves out.
    own_memory: int
    time: float
    plan: Stream
    unstreamed: int  # The memory without it.


def stream(root: Nest, steps: Steps, least_bytes: int) -> Sequence[Operation]:
    """The ops in the new loop; none if no stream pays. Smaller temporaries do not matter."""
    users = root.op.results[0].users()
    has_epilogue = len(users) == 1 and is_fused_into(root.op, users[0])
    loops = [] if has_epilogue else root.parallels
    choices = _choices(root, loops + root.reductions[:1] * steps.saves_memory, steps, least_bytes)
    if not choices:
        return []
    best = _choose(choices, steps)
    if steps.saves_memory and (waist := _waist(root, best.plan, least_bytes)):
        rivals = _choices(waist, waist.reductions[:1], steps, least_bytes)
        if rivals and min(rivals) < best:
            return []  # Its own turn comes later.
    return steps.run(best.plan, root)


def _waist(root: Nest, plan: Stream, least_bytes: int) -> Nest | None:
    """The earliest reduction in the stream, such as a mean, after which all tensors are small."""
    links = itertools.islice(_chain(root, plan.loop, plan.size), 1, plan.count)
    small = itertools.takewhile(lambda link: size_in_bytes(link.op.result) < least_bytes, links)
    nests = [Nest(link.op) for link in small if linalg.is_structured(link.op)]
    return next((nest for nest in reversed(nests) if nest.reductions), None)


def _choices(root: Nest, loops: list[int], steps: Steps, least_bytes: int) -> list[_Choice]:
    if not loops or not _can_end_a_chain(root) or not is_vectorizable(root):
        return []
    if not any(size_in_bytes(value) >= least_bytes for value in _temporaries_behind(root.op)):
        return []
    choices = []
    for loop in loops:
        for size in _sizes(root.sizes[loop] or 1):
            choice, strip_bytes = _best_prefix(root, loop, size, steps, least_bytes)
            choices += [choice] if choice else []
            enough = least_bytes // 4
            if choice and steps.saves_memory:
                enough = max(choice.own_memory // 6, least_bytes // 2)
            if strip_bytes <= enough:
                break
    return choices


def _choose(choices: list[_Choice], steps: Steps) -> _Choice:
    """The least memory, unless wider strips are quicker, fit the cache, and still save much."""
    least = min(choices)
    room = min(least.memory + steps.target.l2_bytes // 2, least.unstreamed * 2 // 3)
    quicker = [
        choice
        for choice in choices
        if choice.plan._replace(size=least.plan.size) == least.plan
        and choice.memory <= room
        and choice.time * _GAIN_THAT_COUNTS < least.time
    ]
    return min(quicker, key=lambda c: c.time) if quicker and not steps.saves_memory else least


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
    """Where to end the chain, and how much memory its strips then take. If it saves too little,
    but narrower strips might do, there is a size without a choice."""
    links, trips = list(_chain(root, loop, size)), -(-(root.sizes[loop] or 1) // size)
    if not any(is_kernel(link.op) for link in links):
        return None, 0
    allowed = _TIME_FOR_MEMORY if steps.saves_memory else _TIME_FOR_SPEED
    live = _live_bytes(links, _bytes_if_temporary)
    strips = _strip_bytes(links)
    # The most that is live at any op from here on, which stays so if those are left out.
    left_out = [*reversed([*itertools.accumulate(reversed(live), max)]), 0]
    best, best_strip, peak, strip, kernels, before, after = None, 0, 0, 0, 0, 0.0, 0.0
    parted: set[Operation] = set()  # The kernels whose epilogues alone have joined so far.
    least_held, trips_saved = math.inf, 0.0
    for count, (link, held) in enumerate(zip(links, _held_bytes(links)), 1):
        op, stored = link.op, _bytes_if_temporary(link.op.result)
        peak, strip = max(peak, live[count - 1]), max(strip, strips[count - 1])
        kernels += is_kernel(op)
        parted = (parted | set(_kernels_ended_by(op))) - {op}
        if linalg.is_structured(op):
            whole_time, strip_time = _cycles(link, steps)
            before += 0 if link.stays else whole_time
            after += trips * strip_time
        elif op.name == "tensor.pad" and not _is_computed(op.operands[0]):
            # Strips copy what the whole kernel would have read in place.
            after += (
                trips * _box_bytes(op.result, link.part.made) / _BYTES * (not steps.saves_memory)
            )
        if count > 1 and not link.stays and stored >= steps.target.l2_bytes // 2:
            trips_saved += 2 * stored / _BYTES
        in_time = after <= min(allowed * (before + trips_saved), _MOST_WORK * before)
        is_whole = steps.saves_memory or not parted
        if not (kernels and is_whole and peak >= least_bytes and in_time):
            continue
        if held < least_held and held <= _SHARE_WORTH_SAVING * peak < held + strip:
            # Parts of tensors that stay whole have been counted twice.
            least_held, strip = held, max(_strip_bytes(links[:count]))
        if held + strip <= _SHARE_WORTH_SAVING * peak:
            memory, time = max(held + strip, left_out[count]), after / (before + trips_saved)
            choice = _Choice(memory, held + strip, time, Stream(loop, size, count), peak)
            best, best_strip = (choice, strip) if not best or choice < best else (best, best_strip)
        elif best is None and held + strip // 2 <= _SHARE_WORTH_SAVING * peak:
            best_strip = strip
    return best, best_strip


def _strip_bytes(links: Sequence[Link]) -> list[int]:
    parts = {link.op.result: _box_bytes(link.op.result, link.part.made) for link in links[1:]}
    return _live_bytes(links, lambda value: parts.get(value, 0) * takes_room(value))


def _kernels_ended_by(op: Operation) -> list[Operation]:
    sole = [value.op for value in op.operands if value.op and len(value.uses) == 1]
    return [kernel for kernel in sole if is_fused_into(kernel, op) and is_kernel(kernel)][-1:]


def _inputs(op: Operation) -> list[Value]:
    found = (storage_of(operand) for operand in op.operands if size_in_bytes(operand))
    return [value for value in found if value.block is op.parent]


def _live_bytes(links: Sequence[Link], measure: Callable[[Value], int]) -> list[int]:
    """At each link, of the tensors that the chain reads or makes."""
    needed: dict[Value, int] = {}
    total, live = 0, []
    for op, _, _ in links:
        made = needed.pop(op.result, 0)
        dying = {value: measure(value) for value in _inputs(op) if value not in needed}
        needed |= dying
        total += sum(dying.values()) - made
        made = measure(op.result)
        is_in_place = (
            made in dying.values() and linalg.is_structured(op) and not Nest(op).reductions
        )
        if len(op.result.uses) == 1 and is_fused_into(op, user := op.result.users()[0]):
            made = measure(user.result)
        live.append(total + made * (not is_in_place))
    return live


def _held_bytes(links: Sequence[Link]) -> Iterator[int]:
    """For each link, of the whole tensors around a stream that ends with it."""
    needed: dict[Value, int] = {}
    total = _bytes_if_temporary(links[0].op.result)
    for op, _, _ in links:
        new = {value: _bytes_if_sliced(value) for value in _inputs(op) if value not in needed}
        total += sum(new.values()) - needed.pop(op.result, 0)
        needed |= new
        yield total


def _bytes_if_temporary(value: Value) -> int:
    return size_in_bytes(value) if takes_room(value) else 0


def _bytes_if_sliced(value: Value) -> int:
    """A stream that only slices a result keeps it from being fused into its user."""
    return size_in_bytes(value) if _is_computed(value) else _bytes_if_temporary(value)


def _is_computed(value: Value) -> bool:
    return value.op is not None and linalg.is_structured(value.op)


def _box_bytes(value: Value, box: Box) -> int:
    return math.prod(span.size for span in box) * byte_size(value.type.element)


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
    # A slice of a constant can no longer be packed at compile time.
    packing = sum(
        _box_bytes(operand, need) / _PACKED_BYTES
        for operand, need in zip(nest.inputs, part.needs)
        if need and any(span.moves for span in need) and constant_behind(operand) and is_kernel(op)
    )
    row = part.made[-1].size if part.made else 1
    is_full = not part.made or row == op.result.type.static_shape[-1]
    waste = 1 if is_full else -(-row // (2 * lanes)) * 2 * lanes / row
    return (
        math.prod(size or 1 for size in nest.sizes) * each + reading,
        math.prod(span.size for span in part.loops) * each * waste + reading + packing,
    )
