"""Confirms that each heap buffer is freed once on every path, or returned, and never used after.

Memrefs that can refer to the same buffer form a family, with the flags that steer their frees.
For each family the checker runs the function on every abstract state, or *world*, that can
arise: which live memrefs share a buffer, which buffers are freed, and what each flag is.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from ...analysis import calls
from ...dialects import func
from ...dialects.common.slices import constant_int
from ...ir import CALL, ON_HEAP, Operation, Value
from ...ir.symbols import is_public
from .control import Edge, Lifetimes
from .dataflow import Dataflow
from .families import COMPARED, LOGIC, Families
from .faults import fault, origin_note
from .pointers import Pointers, bottom_up, is_buffer, touches_contents

_MOST_WORLDS = 2048  # Counted once for each value in them. A family with more is left unproved.


class Buffer(NamedTuple):
    """A buffer that the function has to free. `name` tells apart those of one world."""

    name: Hashable
    freed: bool = False


# A flag, a heap buffer, or the argument that a memref is. What is left out is none of these.
Entry = bool | Buffer | Value
Bindings = dict[Value, Entry]  # A world, while it is worked on.
World = tuple[tuple[Value, Entry], ...]
Outcome = tuple[bool | Buffer | Value | None, ...]  # One entry for each result of a function.
T = TypeVar("T")

_AT_FIRST: tuple[World, ...] = ((),)


def own_frees(module: Operation) -> set[Operation]:
    """The frees that are in the program before deallocation, which the checker trusts."""
    return {op for op in module.walk() if op.name == "memref.dealloc"}


def check_heap(module: Operation, trusted: Collection[Operation] = ()) -> list[Operation]:
    """Returns the ops whose buffers could not be followed, such as those that `trusted` free."""
    outcomes: dict[Operation, frozenset[Outcome] | None] = {}
    flags: dict[Operation, frozenset[int]] = {}
    escaping: dict[Operation, frozenset[int]] = {}
    unproved: dict[Operation, list[Operation]] = {}
    addressed = calls.addressed_functions(module)

    def gives_all(function: Operation) -> bool:
        return is_public(function) or function in addressed or func.is_external(function)

    def visit(pointers: Pointers) -> bool:
        function = pointers.timeline.function
        known = outcomes.get(function, frozenset()), flags.get(function), escaping.get(function)
        pointers = Pointers(pointers.timeline, {})  # What a call returns is for the worlds to say.
        families = Families(pointers, trusted, flags, escaping, gives_all)
        walk = _Walk(pointers, families, outcomes, gives_all)
        walk.run([function, *families.touched])
        unproved[function] = walk.unproved()
        flags[function], escaping[function] = families.returned_flags, families.escaping_arguments
        lost = families.of_results in walk.abandoned
        outcomes[function] = None if lost or known[0] is None else known[0] | walk.outcomes
        return known != (outcomes[function], flags[function], escaping[function])

    bottom_up(module, visit, {})
    return [op for ops in unproved.values() for op in ops]


def _renumbered(entries: Iterable[T]) -> Iterator[T | Buffer]:
    """With the buffers named 0, 1, ... as they first appear, so that equal worlds compare equal."""
    names: dict[Hashable, int] = {}
    for e in entries:
        yield Buffer(names.setdefault(e.name, len(names)), e.freed) if isinstance(e, Buffer) else e


class _Key(NamedTuple):
    family: Hashable


class _Walk(Dataflow):
    def __init__(
        self,
        pointers: Pointers,
        families: Families,
        outcomes: Mapping[Operation, frozenset[Outcome] | None],
        gives_all: Callable[[Operation], bool],
    ) -> None:
        super().__init__(pointers.timeline)
        self._families = families
        self._outcomes = outcomes
        self._gives_all = gives_all
        self._lifetimes = Lifetimes(pointers.timeline)
        self._lifetimes.follow(families.tracked)
        for op, pair in families.comparisons.items():
            for value in pair:
                self._lifetimes.used(families.tracked(value), op)
        self._dying = self._lifetimes.by_last_op()
        self._arguments = set(self.timeline.function.body.args)
        self.abandoned: set[Hashable] = set(families.escaped)
        self.outcomes: set[Outcome] = set()

    def unproved(self) -> list[Operation]:
        makers = (op for op in self.timeline.ops if op.has(ON_HEAP) or op.name == "func.call")
        return [
            op for op in makers if any(self._families.of(v) in self.abandoned for v in op.results)
        ]

    # Worlds.

    def _worlds(self, family: Hashable) -> list[Bindings]:
        if family is None or family in self.abandoned:
            return []
        return list(map(dict, self.state.get(_Key(family)) or _AT_FIRST))

    def _store(self, family: Hashable, worlds: Iterable[Bindings]) -> None:
        found = tuple(dict.fromkeys(map(self._canonical, worlds)))
        if sum(map(len, found)) > _MOST_WORLDS:
            self.abandoned.add(family)
        if family is not None:
            self.state.set(_Key(family), None if found == _AT_FIRST else found)

    def _canonical(self, world: Bindings) -> World:
        values = sorted(world, key=lambda value: (self._lifetimes.births[value], value.index))
        return tuple(zip(values, _renumbered(world[value] for value in values)))

    def _get(self, world: Bindings, value: Value) -> Entry | None:
        if not is_buffer(value) and (constant := constant_int(value)) is not None:
            return bool(constant)
        root = self._families.tracked(value)
        if root is None:
            return None
        return root if root in self._arguments else world.get(root)

    def _forget(self, world: Bindings, values: Iterable[Value], op: Operation) -> None:
        gone = [(value, world.pop(value)) for value in values if value in world]
        self._check_kept(gone, world.values(), op)

    def _check_kept(
        self, gone: Iterable[tuple[Value, Entry]], kept: Collection[Entry | None], op: Operation
    ) -> None:
        for value, entry in gone:
            if isinstance(entry, Buffer) and not entry.freed and entry not in kept:
                raise fault(
                    op, "loses a heap buffer that is neither freed nor returned", origin_note(value)
                )

    def meet(self, key: Hashable, old: Any, new: Any, passes: int) -> Any:
        assert isinstance(key, _Key)
        both = tuple(dict.fromkeys((*(old or _AT_FIRST), *(new or _AT_FIRST))))
        if sum(map(len, both)) > _MOST_WORLDS:
            self.abandoned.add(key.family)
        return old if key.family in self.abandoned else None if both == _AT_FIRST else both

    # Ops.

    def step(self, op: Operation) -> bool:
        for family in self._families.touched.get(op, ()):
            worlds = self._worlds(family)
            if op.name == "func.return":
                for world in worlds:
                    self._return(op, world)
            elif worlds:
                found = [new for world in worlds for new in self._run(op, family, world)]
                if not found and family not in self.abandoned:
                    return False
                self._store(family, found)
        if op.name == "func.return":
            for key in self.state:
                if isinstance(key, _Key) and key.family != self._families.of_results:
                    for world in self._worlds(key.family):
                        self._forget(world, list(world), op)
        return True

    def finish(self, op: Operation) -> None:
        dying: dict[Hashable, list[Value]] = {}
        for value in self._dying.get(op, ()):
            assert isinstance(value, Value)
            dying.setdefault(self._families.of(value), []).append(value)
        for family, values in dying.items():
            worlds = self._worlds(family)
            for world in worlds:
                self._forget(world, values, op)
            self._store(family, worlds)

    def _run(self, op: Operation, family: Hashable, world: Bindings) -> list[Bindings]:
        ours = [value for value in op.operands if self._families.of(value) == family]
        if op.name == "memref.dealloc":
            return [self._free(op, world)]
        for value in ours if touches_contents(op) else ():
            self._check_alive(op, value, world, "uses")
        families = self._families
        results = [v for v in op.results if families.tracked(v) is v and families.of(v) == family]
        if not results:
            return [world]
        if op.name == "func.call" and not self._gives_all(func.callee(op)):
            return self._call(op, family, world)
        if op.has(ON_HEAP) or op.has(CALL):
            return [world | {result: Buffer(result) for result in results if is_buffer(result)}]
        if op.name == "arith.select":
            return self._select(op, world)
        if op.name in LOGIC:
            left, right = (bool(self._get(world, value)) for value in op.operands)
            return [world | {op.result: LOGIC[op.name](left, right)}]
        if op.name == COMPARED:
            first, second = (self._get(world, value) for value in self._families.comparisons[op])
            if isinstance(first, Buffer) or isinstance(second, Buffer):
                return [world | {op.result: first == second}]
            return [world | {op.result: False}, world | {op.result: True}]
        return [world]

    def _check_alive(self, op: Operation, value: Value, world: Bindings, verb: str) -> None:
        entry = self._get(world, value)
        if isinstance(entry, Buffer) and entry.freed:
            root = self._families.tracked(value) or value
            raise fault(op, f"{verb} a heap buffer that has been freed", origin_note(root))

    def _free(self, op: Operation, world: Bindings) -> Bindings:
        self._check_alive(op, op.operands[0], world, "frees")
        buffer = self._get(world, op.operands[0])
        if not isinstance(buffer, Buffer):
            raise fault(op, "frees a buffer that the function does not own")
        freed = buffer._replace(freed=True)
        return {value: freed if entry == buffer else entry for value, entry in world.items()}

    def _select(self, op: Operation, world: Bindings) -> list[Bindings]:
        """A run of selects on one condition is decided together, at the first."""
        if op.result in world or op not in self._families.runs:
            return [world]
        condition, found = self._get(world, op.operands[0]), []
        for side in (1, 2) if condition is None else (2 - bool(condition),):
            chosen = dict(world)
            for select in self._families.runs[op]:
                if (entry := self._get(chosen, select.operands[side])) is not None:
                    chosen[select.result] = entry
            found.append(chosen)
        return found

    def _call(self, op: Operation, family: Hashable, world: Bindings) -> list[Bindings]:
        outcomes = self._outcomes.get(func.callee(op), frozenset())
        if outcomes is None:
            self.abandoned.add(family)
        found = []
        for outcome in outcomes or ():
            found.append(dict(world))
            for result, entry in zip(op.results, outcome):
                if isinstance(entry, Value):
                    entry = self._get(world, op.operands[entry.index])
                elif isinstance(entry, Buffer):
                    entry = Buffer((op, entry.name))
                if entry is not None and self._families.tracked(result) is result:
                    found[-1][result] = entry
        return found

    def _return(self, op: Operation, world: Bindings) -> None:
        entries: list[Entry | None] = []
        for position, value in enumerate(op.operands):
            self._check_alive(op, value, world, "returns")
            entry = self._get(world, value)
            is_own = isinstance(entry, Buffer) and entry not in entries
            if is_buffer(value) and not is_own and self._gives_all(self.timeline.function):
                raise fault(op, f"returns operand {position}, which its caller could not free")
            entries.append(entry)
        self._check_kept(world.items(), entries, op)
        self.outcomes.add(tuple(_renumbered(entries)))

    # Edges.

    def cross(self, edge: Edge, changed: Callable[[], Iterable[Hashable]]) -> bool:
        families, op = self._families, edge.source
        moves: dict[Hashable, list[tuple[Value, Value]]] = {}
        for old, new in zip(edge.passed, edge.receivers):
            if families.tracked(new) is new:
                moves.setdefault(families.of(new), []).append((old, new))
        wanted = None
        if op.name == "scf.if" and (steered := families.of(op.operands[0])) is not None:
            moves.setdefault(steered, [])
            wanted = steered, edge.target is op.body
        for key in changed():
            assert isinstance(key, _Key)
            moves.setdefault(key.family, [])
        for family, pairs in moves.items():
            worlds = self._worlds(family)
            if wanted is not None and wanted[0] == family and worlds:
                worlds = [w for w in worlds if w.get(op.operands[0], wanted[1]) is wanted[1]]
                if not worlds:
                    return False
            self._store(family, [self._moved(world, pairs, edge) for world in worlds])
        return True

    def _moved(self, world: Bindings, pairs: Sequence[tuple[Value, Value]], edge: Edge) -> Bindings:
        position = self.timeline.position(edge.target)
        kept = {v: e for v, e in world.items() if not self._lifetimes.is_over(v, position)}
        for old, new in pairs:
            if (entry := self._get(world, old)) is not None:
                kept[new] = entry
        self._check_kept(world.items(), kept.values(), edge.source)
        return kept
