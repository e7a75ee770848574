"""Strip-mines an op and fuses a chain of its producers into the loop, so that the tensors between
them never exist whole: rows through convolutions, or blocks of queries through attention.

    %a = conv(%x)              for %i { %a' = conv(rows i-1 to i+9 of %x)
    %b = conv(pad(%a))    =>            %b' = conv(pad(%a')); insert %b' at row i }

Narrower strips take less memory, but read the weights more often and recompute more halo. For each
loop and a few strip sizes, this estimates the memory and the time of every prefix of the chain.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..dialects import linalg
from ..ir import Operation, Value, byte_size
from ..schedule.fuse import Preview, preview
from ..schedule.nest import Nest
from ..schedule.pack import constant_behind
from ..schedule.tile import tile, tile_overlapping
from .block_scaled.readers import packed_product
from .cost_model import memory_cycles, point_cycles, reread_cycles, row_waste, spill_cycles, volume
from .footprint import (
    can_be_placed,
    is_fused_into,
    is_kernel,
    size_in_bytes,
    storage_of,
    takes_room,
)
from .groups import with_producers
from .likely import LikelySizes, likely_shape, likely_size
from .steps import Steps, kind, require, require_sizes, require_vectorizable
from .traits import is_vectorizable
from .winograd import is_never_stored, saved_cycles

_LONGEST_CHAIN = 160  # Ops, so that the pass stays linear.
_MOST_WORK = 1.6  # As `Steps.slowdown`, but without credit for the traffic that fusion saves.
_SPEEDUP_THAT_COUNTS = 1.015  # The estimates are no finer than this.
_MOST_MEMORY = 0.85  # As a share of the peak without fusion.
_MOST_DIVISORS_TRIED = 1 << 12


@kind("stream")
class Strips(NamedTuple):
    """Runs an op, and the producers before it up to a `count` in all, in strips of `size` along
    one `loop`: a parallel one, or the outermost reduction, whose order is then kept. Gives the ops
    in the strip. A `tensor.empty` that is cut counts as a producer."""

    loop: int
    size: int
    count: int  # type: ignore[assignment]  # Its name in scripts hides the method of tuples.

    def apply(self, nests: Sequence[Nest], steps: Steps) -> Sequence[Operation]:
        root, (loop, size, count) = nests[0], self
        require_vectorizable(root)
        require(_can_end_a_chain(root), root, "it does not write all of a single result")
        require_sizes(root, "loop", {loop: size}, [*root.parallels, *root.reductions[:1]])
        extent = root.sizes[loop]
        require(extent is None or size < extent, root, f"'size' has to be below {extent}")
        links = preview(root, loop, size, _may_join, max(count, 1), LikelySizes())
        chain = {link.op for link, place in zip(links, _places(links)) if place <= count}
        if loop in root.reductions:  # No element may count twice, so the last strip is shorter.
            strips = tile(root.op, {loop: size}, peel=[loop])
        else:
            strips = [tile_overlapping(root.op, loop, size)]
        return [op for strip in strips for op in with_producers(strip.op, chain)]


def _places(chain: Sequence[Preview]) -> list[int]:
    """For each link, the least `count` that takes it in. Saved scripts rely on this numbering."""
    is_cut: dict[Operation, bool] = {}
    for link in chain:
        for value in link.op.operands:
            if (blank := value.defined_by("tensor.empty")) and blank.parent is link.op.parent:
                is_cut[blank] = is_cut.get(blank, True) and link.shape != likely_shape(
                    link.op.result
                )
    blanks = sorted(-blank.order for blank in is_cut if is_cut[blank])
    return [i + bisect.bisect(blanks, -link.op.order) for i, link in enumerate(chain, 1)]


def _can_end_a_chain(nest: Nest) -> bool:
    return len(nest.op.results) == 1 and nest.covers(-1)


def _may_join(link: Preview) -> bool:
    """What others need whole is recomputed only if it is neither a kernel nor a kernel's epilogue.

    A concatenation ends a chain, since its parts are computed in place only while it is whole.
    """
    if link.op.name == "tensor.concat" or not link.is_also_needed_whole:
        return link.op.name != "tensor.concat"
    fused = [v.op for v in link.op.operands if v.op and not takes_room(v) and len(v.uses) == 1]
    return not any(map(is_kernel, [link.op, *fused]))


def _chain(root: Nest, loop: int, size: int) -> list[Preview]:
    def admits(link: Preview) -> bool:
        return _has_elements(link.op) and _may_join(link)

    return preview(root, loop, size, admits, _LONGEST_CHAIN, LikelySizes())


def _has_elements(op: Operation) -> bool:
    return all(0 not in value.type.shape for value in (*op.operands, op.result))


class _Choice(NamedTuple):
    """Choices compare by their fields, so the least takes the least memory."""

    peak: int  # In the loop, or at the producers that stay outside of it.
    peak_in_loop: int
    slowdown: float
    plan: Strips
    unfused_peak: int


def fuse_in_strips(root: Nest, steps: Steps, least_bytes: int) -> Sequence[Operation]:
    """The ops in the new loop; none if that does not pay. Smaller temporaries do not matter."""
    users = root.op.results[0].users()
    has_epilogue = len(users) == 1 and is_fused_into(root.op, users[0])
    loops = [] if has_epilogue else root.parallels
    choices = _choices(root, loops + root.reductions[:1] * steps.saves_memory, steps, least_bytes)
    if not choices:
        return []
    best = _choose(choices, steps, has_open_rows=root.sizes.count(None) > 1)
    if steps.saves_memory and (reduction := _shrinking_reduction(root, best.plan, least_bytes)):
        rivals = _choices(reduction, reduction.reductions[:1], steps, least_bytes)
        if rivals and min(rivals) < best:
            return []  # Strips along that reduction do better, and its turn comes later.
    return steps.run(best.plan, root)


def _shrinking_reduction(root: Nest, plan: Strips, least_bytes: int) -> Nest | None:
    """The earliest reduction in the chain, such as a mean, after which all tensors are small."""
    chain = _chain(root, plan.loop, plan.size)
    ops = [link.op for link, place in zip(chain, _places(chain)) if 1 < place <= plan.count]
    small = itertools.takewhile(lambda op: size_in_bytes(op.result) < least_bytes, ops)
    nests = [Nest(op) for op in small if linalg.is_structured(op)]
    return next((nest for nest in reversed(nests) if nest.reductions), None)


def _choices(root: Nest, loops: list[int], steps: Steps, least_bytes: int) -> list[_Choice]:
    """For each loop, ever narrower strips, until their own memory no longer matters."""
    if not (loops and _can_end_a_chain(root) and _has_elements(root.op) and is_vectorizable(root)):
        return []
    large = (v for v in _temporaries_behind(root.op) if size_in_bytes(v) >= least_bytes)
    if all(is_never_stored(value, steps) for value in large):
        return []
    choices = []
    for loop in loops:
        for size in _strip_sizes(likely_size(root, loop)):
            choice, strip_bytes = _best_prefix(root, loop, size, steps, least_bytes)
            choices += [choice] if choice else []
            enough = least_bytes // 4
            if choice and steps.saves_memory:
                enough = max(choice.peak_in_loop // 6, least_bytes // 2)
            if strip_bytes <= enough:
                break
    return choices


def _choose(choices: list[_Choice], steps: Steps, has_open_rows: bool) -> _Choice:
    """The least memory, unless wider strips are quicker, fit the cache, and still save much."""
    least = min(choices)
    # Open rows may be shorter than is likely, and narrow strips would then recompute for nothing.
    spare = max(steps.target.l2_bytes // 2, least.peak * has_open_rows)
    room = min(least.peak + spare, least.unfused_peak * 2 // 3)
    quicker = [
        choice
        for choice in choices
        if choice.plan._replace(size=least.plan.size) == least.plan
        and choice.peak <= room
        and choice.slowdown * _SPEEDUP_THAT_COUNTS < least.slowdown
    ]
    return min(quicker, key=lambda c: c.slowdown) if quicker and not steps.saves_memory else least


def _temporaries_behind(op: Operation) -> Iterator[Value]:
    """A quick look upwards, so that most ops are passed over at once."""
    found = dict.fromkeys([op])
    pending = [op]
    for consumer in pending:
        for operand in consumer.operands:
            if (producer := operand.op) and producer.parent is op.parent and producer not in found:
                found[producer] = None
                pending += [producer] if len(pending) < _LONGEST_CHAIN else []
                yield from [operand] if takes_room(operand) else []


def _strip_sizes(extent: int) -> Iterator[int]:
    """About halving. Divisors come first, as with them the last strip overlaps no other."""
    most = -(-extent // 2)
    while extent > 1:
        near = range(most, most * 3 // 4, -1)[:_MOST_DIVISORS_TRIED]
        divisors = (size for size in near if extent % size == 0)
        yield (size := next(divisors, most))
        if size == 1:
            return
        most = -(-size // 2)


def _best_prefix(
    root: Nest, loop: int, size: int, steps: Steps, least_bytes: int
) -> tuple[_Choice | None, int]:
    """How much of the chain to fuse, and the bytes that its tiles then take. If no prefix saves
    enough but narrower strips might, there are bytes without a choice."""
    chain = _chain(root, loop, size)
    if not any(is_kernel(link.op) for link in chain):
        return None, 0
    whole_live, tiles_live = _live_bytes(chain, _bytes_if_temporary), _live_tile_bytes(chain)
    # For each prefix, the peak at the producers that it leaves outside.
    left_out = [*reversed([*itertools.accumulate(reversed(whole_live), max)]), 0]
    slowdowns = _slowdowns(chain, -(-likely_size(root, loop) // size), steps)
    places = _places(chain)
    best, best_tiles, peak, tiles, least_held = None, 0, 0, 0, math.inf
    for count, (held, slowdown) in enumerate(zip(_held_bytes(chain), slowdowns), 1):
        peak, tiles = max(peak, whole_live[count - 1]), max(tiles, tiles_live[count - 1])
        if slowdown is None or peak < least_bytes:
            continue
        budget = _MOST_MEMORY * peak
        if held < least_held and held <= budget < held + tiles:
            # `tiles_live` counts tiles of what this prefix holds whole. Count again without them.
            least_held, tiles = held, max(_live_tile_bytes(chain[:count]))
        if (used := held + tiles) <= budget:
            plan = Strips(loop, size, places[count - 1])
            choice = _Choice(max(used, left_out[count]), used, slowdown, plan, peak)
            if best is None or choice < best:
                best, best_tiles = choice, tiles
        elif best is None and held + tiles // 2 <= budget:
            best_tiles = tiles
    return best, best_tiles


def _slowdowns(chain: Sequence[Preview], trips: int, steps: Steps) -> Iterator[float | None]:
    """For each prefix, its time when fused over its time as it is. None rules the prefix out."""
    target, has_kernel = steps.target, False
    unfused = fused = traffic = 0.0
    parted: set[Operation] = set()  # Kernels outside of the prefix whose epilogues are in it.
    copies: dict[Value, float] = {}  # Of tensors outside of the prefix, into padded strips.
    has_gain = steps.saves_memory
    for link in chain:
        op, stored = link.op, _bytes_if_temporary(link.op.result)
        has_kernel |= is_kernel(op)
        parted = (parted | set(_kernels_ended_by(op))) - {op}
        if linalg.is_structured(op):
            whole_cycles, tile_cycles = _cycles(link, steps)
            unfused += 0 if link.is_also_needed_whole else whole_cycles
            fused += trips * tile_cycles if _may_cut(link, steps) else math.inf
        elif op.name == "tensor.pad" and not steps.saves_memory:
            # Strips copy what the whole kernel would have read in place.
            copy = trips * memory_cycles(_tile_bytes(op.result, link.shape), target)
            copies[op.operands[0]] = copies.get(op.operands[0], 0) + copy
            fused += copy
        fused -= copies.pop(op.result, 0) if _is_computed(op.result) else 0
        is_gone = link is not chain[0] and not link.is_also_needed_whole
        has_gain |= is_gone and bool(stored) and not _is_free_padding(op)
        # Of a strip with an open size, the bytes are only a guess.
        is_cached = steps.saves_memory or not op.result.type.is_static
        is_cached = is_cached or _tile_bytes(op.result, link.shape) <= target.l2_bytes // 2
        traffic += spill_cycles(stored, target) if is_gone and is_cached else 0
        is_quick = fused <= min(steps.slowdown * (unfused + traffic), _MOST_WORK * unfused)
        is_allowed = has_kernel and has_gain and is_quick and (steps.saves_memory or not parted)
        yield fused / (unfused + traffic) if is_allowed else None


def _is_free_padding(op: Operation) -> bool:
    """Whether the source is computed in its padded place, or else will be read where it lies."""
    is_pad = op.name == "tensor.pad" and op.result.type.is_static
    return is_pad and can_be_placed(storage_of(op.operands[0]))


def _may_cut(link: Preview, steps: Steps) -> bool:
    """A product with a packed weight is often bound by reading it. Each strip would read all of it
    again, and a single strip would keep the threads from sharing it. So it is with any large
    weight and an open number of rows, of which each strip also leaves some to low tiles."""
    nest = Nest(link.op)
    if None in nest.sizes and not steps.saves_memory and is_kernel(link.op):
        stored = max(size_in_bytes(link.op.result), steps.target.l2_bytes)
        if any(constant_behind(v) and size_in_bytes(v) > stored for v in nest.inputs):
            return False
    product = packed_product(nest)
    return product is None or (steps.saves_memory and product.words not in link.moving_reads)


def _cycles(link: Preview, steps: Steps) -> tuple[float, float]:
    """Of a structured op as it is, and of one tile of it."""
    op, nest, moving, target = link.op, Nest(link.op), link.moving_reads, steps.target
    inputs = list(enumerate(nest.inputs))
    point = point_cycles(op, target, accumulates=(kernel := is_kernel(op)))
    rereading = reread_cycles(sum(size_in_bytes(v) for i, v in inputs if i not in moving), target)
    # A slice of a constant can no longer be packed at compile time.
    sliced = [_tile_bytes(v, moving[i]) for i, v in inputs if i in moving and constant_behind(v)]
    packing = memory_cycles(2 * sum(sliced), target) if kernel else 0
    cuts_rows = link.shape[-1:] != likely_shape(op.result)[-1:]
    waste = row_waste(link.shape[-1], op.result.type.element, target) if cuts_rows else 1
    whole = saved_cycles(nest, None, steps)
    part = 0 if sliced else saved_cycles(nest, link.loop_sizes, steps)
    return (
        volume(nest, nest.loops) * point - whole + rereading,
        math.prod(link.loop_sizes) * point * waste - part + rereading + packing,
    )


def _kernels_ended_by(op: Operation) -> list[Operation]:
    """The kernel whose epilogue the op is, if there is one."""
    sole = [value.op for value in op.operands if value.op and len(value.uses) == 1]
    return [kernel for kernel in sole if is_fused_into(kernel, op) and is_kernel(kernel)][-1:]


def _inputs(op: Operation) -> list[Value]:
    found = (storage_of(operand) for operand in op.operands if size_in_bytes(operand))
    return [value for value in found if value.block is op.parent]


def _live_tile_bytes(chain: Sequence[Preview]) -> list[int]:
    shapes = {link.op.result: link.shape for link in chain[1:] if takes_room(link.op.result)}
    return _live_bytes(chain, lambda v: _tile_bytes(v, shapes[v]) if v in shapes else 0)


def _live_bytes(chain: Sequence[Preview], measure: Callable[[Value], int]) -> list[int]:
    """At each op, of the tensors that the chain reads or makes. It goes backwards in time."""
    needed: dict[Value, int] = {}
    total, live = 0, []
    for op in (link.op for link in chain):
        dying = {value: measure(value) for value in _inputs(op) if value not in needed}
        total += sum(dying.values()) - needed.pop(op.result, 0)
        needed |= dying
        made = measure(op.result)
        is_in_place = (
            made in dying.values() and linalg.is_structured(op) and not Nest(op).reductions
        )
        if len(op.result.uses) == 1 and is_fused_into(op, user := op.result.users()[0]):
            made = measure(user.result)
        live.append(total + made * (not is_in_place))
    return live


def _held_bytes(chain: Sequence[Preview]) -> Iterator[int]:
    """For each prefix, of the whole tensors that its loop would read or write."""
    needed: dict[Value, int] = {}
    total = _bytes_if_temporary(chain[0].op.result)
    for op in (link.op for link in chain):
        new = {value: _bytes_if_sliced(value) for value in _inputs(op) if value not in needed}
        total += sum(new.values()) - needed.pop(op.result, 0)
        needed |= new
        yield total


def _bytes_if_temporary(value: Value) -> int:
    return size_in_bytes(value) if takes_room(value) else 0


def _bytes_if_sliced(value: Value) -> int:
    """A result that the loop slices has to be stored, even if its user could have absorbed it."""
    return size_in_bytes(value) if _is_computed(value) else _bytes_if_temporary(value)


def _is_computed(value: Value) -> bool:
    return value.op is not None and linalg.is_structured(value.op)


def _tile_bytes(value: Value, shape: Sequence[int]) -> int:
    return math.prod(shape) * byte_size(value.type.element)
