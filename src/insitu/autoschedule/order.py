"""Lowers the peak of live temporaries in a block: orders its ops, and computes cheap values again.

Reads of a tensor stay before an op that could update it in place, and effects keep their order.
"""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Sequence

from ..analysis.effects import is_pure, is_speculatable
from ..dialects import linalg
from ..ir import CALL, VIEW, Block, Builder, Operation, Value
from ..schedule.fuse_elementwise import is_elementwise
from ..schedule.nest import Nest
from ..schedule.shaped import erase_unused
from ..targets import Costs
from .cost_model import is_memory_bound
from .footprint import MOST_USES, is_operand_of, size_in_bytes, storage_of, takes_room

_ROUNDS = 4  # Each orders the whole block, and lowers one peak.


def lower_peak(block: Block, costs: Costs) -> int:
    """Returns an estimate of the peak that is left, in bytes."""
    if sum(size_in_bytes(v) for op in block.ops for v in op.results) < costs.negligible_bytes:
        return 0
    for _ in range(_ROUNDS):
        graph = _Graph(block)
        written, on_demand = graph.late(graph.ops), graph.late(graph.ops[-1:])
        preferences = written, on_demand, sorted(written, key=graph.taken)
        orders = [written, *(graph.late(graph.greedy(each)) for each in preferences)]
        profiles = list(map(graph.profile, orders))
        order, profile = min(zip(orders, profiles), key=lambda pair: max(pair[1]))
        end = order[-1]
        for op in order[:-1]:
            op.move_before(end)
        if not _recompute(graph, order, profile.index(max(profile)), costs):
            break
    return max(profile)


def estimated_peak(block: Block) -> int:
    graph = _Graph(block)
    return max(graph.profile(graph.ops))


class _Graph:
    def __init__(self, block: Block) -> None:
        self.ops = block.ops
        self.after: dict[Operation, dict[Operation, None]] = {}  # What each op has to follow.
        self.reads: dict[Operation, list[Value]] = {}  # The temporaries that it keeps alive.
        self.room = {v: size_in_bytes(v) for op in self.ops for v in op.results if takes_room(v)}
        self.lazy: set[Operation] = set()  # Those that run only once a user is about to.
        readers: dict[Value, list[Operation]] = defaultdict(list)
        barrier: Operation | None = None
        for op in self.ops:
            used = [v for inner in op.walk() for v in inner.operands if v.block is block]
            after = self.after[op] = {v.op: None for v in used if v.op is not None}
            stored = dict.fromkeys(storage_of(v) for v in used if size_in_bytes(v))
            self.reads[op] = [value for value in stored if value in self.room]
            for value in stored:  # A kernel runs where its epilogue stands.
                if value.op in self.lazy and value not in self.room:
                    self.reads[op] += [v for v in self.reads[value.op] if v not in stored]
            for value in map(storage_of, _destinations(op)):
                after.update(dict.fromkeys(readers.pop(value, ())))
            for value in stored if not op.has(VIEW) else ():
                readers[value].append(op)
            is_free = is_pure(op)
            if barrier and not (is_free and is_speculatable(op)):
                after[barrier] = None  # It may rely on what an assertion has checked.
            if not is_free:
                barrier = op
            elif _is_lazy(op, self.room):
                self.lazy.add(op)
        self.after[self.ops[-1]].update(dict.fromkeys(self.ops[:-1]))
        self.lazy.discard(self.ops[-1])

    def taken(self, op: Operation) -> int:
        return sum(self.room.get(result, 0) for result in op.results)

    def late(self, order: Sequence[Operation]) -> list[Operation]:
        """The same order, with each lazy or missing op just before the first that follows it."""
        placed: dict[Operation, None] = {}
        for op in (op for op in order if op not in self.lazy):
            stack = [(op, iter(self.after[op]))]
            while stack:
                earlier = next((other for other in stack[-1][1] if other not in placed), None)
                if earlier is None:
                    placed[stack.pop()[0]] = None
                else:
                    stack.append((earlier, iter(self.after[earlier])))
        return list(placed)

    def greedy(self, order: Sequence[Operation]) -> list[Operation]:
        """An op that frees more than it takes goes as soon as it can; the others in `order`."""
        followers: dict[Operation, list[Operation]] = defaultdict(list)
        unread: dict[Value, set[Operation]] = defaultdict(set)
        for op in self.ops:
            for earlier in self.after[op]:
                followers[earlier].append(op)
            for value in self.reads[op]:
                unread[value].add(op)
        ranks = {op: rank for rank, op in enumerate(order)}
        waiting = {op: len(self.after[op]) for op in self.ops}
        freed = dict.fromkeys(self.ops, 0)
        for value, (last, *others) in unread.items():
            freed[last] += 0 if others else self.room[value]

        def entry(op: Operation) -> tuple[bool, int, Operation]:
            taken = self.taken(op)
            return taken > 0 and taken >= freed[op], ranks[op], op

        ready = sorted(entry(op) for op in self.ops if not waiting[op])
        done: dict[Operation, None] = {}
        while ready:
            op = heapq.heappop(ready)[2]
            if op in done:
                continue
            done[op] = None
            for value in self.reads[op]:
                unread[value].discard(op)
                if len(unread[value]) == 1:
                    (last,) = unread[value]
                    freed[last] += self.room[value]
                    if not waiting[last]:
                        heapq.heappush(ready, entry(last))
            for follower in followers[op]:
                waiting[follower] -= 1
                if not waiting[follower]:
                    heapq.heappush(ready, entry(follower))
        return list(done)

    def last_reads(self, order: Sequence[Operation]) -> dict[Value, int]:
        return {value: time for time, op in enumerate(order) for value in self.reads[op]}

    def profile(self, order: Sequence[Operation]) -> list[int]:
        """The live bytes at each op."""
        changes, ends = [0] * (len(order) + 2), self.last_reads(order)
        for time, op in enumerate(order):
            for result in filter(self.room.__contains__, op.results):
                dying = [v for v in op.operands if ends.get(v) == time and v.type is result.type]
                is_in_place = bool(dying) and linalg.is_structured(op) and not Nest(op).reductions
                changes[time + is_in_place] += self.room[result]
                changes[ends.get(result, time) + 1] -= self.room[result]
        return list(itertools.accumulate(changes[: len(order)]))


def _is_lazy(op: Operation, room: dict[Value, int]) -> bool:
    """Whether it stores nothing yet: a view, a fill, a kernel that waits for its epilogue."""
    if not op.results or not all(map(size_in_bytes, op.results)):
        return False
    sources = filter(size_in_bytes, map(storage_of, op.operands))
    if all(source.defined_by("tensor.empty", "arith.constant") for source in sources):
        return not op.regions or linalg.is_structured(op)
    users = [user.name for result in op.results for user in result.users()]
    return not any(result in room for result in op.results) and "func.return" not in users


def _destinations(op: Operation) -> list[Value]:
    """The operands that it might update in place."""
    if linalg.is_structured(op):
        found = linalg.outputs(op)
    elif op.regions or op.has(CALL):
        found = [value for inner in op.walk() for value in inner.operands]
    else:
        types = [result.type for result in op.results]
        found = [v for v in op.operands if not op.has(VIEW) and v.type in types]
    return [v for v in found if size_in_bytes(v) and not v.defined_by("tensor.empty")]


def _recompute(graph: _Graph, order: Sequence[Operation], peak: int, costs: Costs) -> bool:
    """A cheap value that only waits during the peak is made again afterwards, if what it is made
    of lives that long anyway."""
    times, ends = {op: time for time, op in enumerate(order)}, graph.last_reads(order)
    changed, block = False, order[0].block
    for op in order[:peak]:
        if not op.results or ends.get(value := op.results[0], 0) <= peak:
            continue
        if not linalg.is_structured(op) or not is_elementwise(nest := Nest(op)):
            continue
        is_fresh = not nest.reads(-1) and op.operands[-1].defined_by("tensor.empty")
        if not is_fresh or not is_memory_bound(op, costs):
            continue
        anchors = [(user.ancestor_in(block), user) for user in value.users()]
        users = [(times[anchor] if anchor else len(order) - 1, user) for anchor, user in anchors]
        later = min((time for time, _ in users if time >= peak), default=peak)
        sources = [storage_of(v) for v in nest.inputs if size_in_bytes(v)]
        if later == peak or not all(_lasts(v, later, ends) for v in sources):
            continue
        again = Builder.before(order[later]).insert(op.clone())
        times[again] = later
        value.replace_uses(again.result, {user for time, user in users if time > peak}.__contains__)
        erase_unused([value])
        changed = True
    return changed


def _lasts(value: Value, time: int, ends: dict[Value, int]) -> bool:
    """Whether keeping it until then costs nothing, and keeps no op from updating it in place."""
    is_kept = value.op is None or value.op.name == "arith.constant" or ends.get(value, 0) >= time
    return is_kept and _is_only_read(value)


def _is_only_read(value: Value) -> bool:
    return len(value.uses) <= MOST_USES and all(is_operand_of("inputs", *u) for u in value.uses)
