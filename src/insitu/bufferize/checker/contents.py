"""What is known of memory at one point: which tensors lie where, and which roots may alias.

A fact says that a tensor lies in a place, except in the damaged parts. Where there is no fact,
all of the tensor is damaged. Damage is no fault until something reads it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...analysis.indices import Linear
from ...ir import Operation, Value
from . import places
from .dataflow import State
from .places import Place, covers, engulfs, overlap, same
from .pointers import Root
from .semantics import is_tensor
from .shelves import Key, Shelves

# These bound the work in loops. Beyond them less is proved, so no fault is missed.
_MOST_IMAGES = 4
_MOST_PIECES = 64
_MOST_PASSES = 32


class Damage(NamedTuple):
    """A part that may not hold the tensor. `cause` is the write that clobbered it, the position of
    an argument whose contents the caller has to provide, or None if it never held the tensor."""

    place: Place
    cause: Operation | int | None


class Fact(NamedTuple):
    place: Place
    damage: tuple[Damage, ...] = ()


class Image(NamedTuple):
    """Where a memref may lie in another root: exactly at `place`, or somewhere within it."""

    place: Place
    exact: bool


class Aliases(NamedTuple):
    """The key of a root's images in the other roots."""

    root: Root


Held = tuple[Value, Fact]
_EMPTY: Mapping[Any, Any] = {}


class Contents:
    """The state has each shelf's facts, each tensor's shelves, and each root's aliases."""

    def __init__(self, state: State, shelves: Shelves) -> None:
        self._state = state
        self._shelves = shelves
        self._lost: dict[Hashable, Operation | None] = {}  # Only for the report.

    def _facts(self, key: Key) -> Mapping[Value, tuple[Fact, ...]]:
        return self._state.get(key) or _EMPTY

    def _aliases(self, root: Root) -> Mapping[Root, tuple[Image, ...]]:
        return self._state.get(Aliases(root)) or _EMPTY

    def facts_of(self, tensor: Value) -> list[Fact]:
        keys = self._state.get(tensor) or ()
        return [fact for key in keys for fact in self._facts(key).get(tensor, ())]

    def find(self, tensor: Value, place: Place) -> Fact | None:
        for key in self._shelves.near(place, only_start=True):
            for fact in self._facts(key).get(tensor, ()):
                if same(fact.place, place):
                    return fact
        return None

    def damage(self, tensor: Value, place: Place) -> tuple[Damage, ...]:
        if fact := self.find(tensor, place):
            return fact.damage
        return (Damage(place, self._lost.get((tensor, place.root)) or self._lost.get(tensor)),)

    def inherit_blame(self, tensor: Value, source: Value) -> None:
        if source in self._lost:
            self._lost.setdefault(tensor, self._lost[source])

    def put(self, tensor: Value, place: Place, damage: Iterable[Damage] = ()) -> None:
        if (known := self.find(tensor, place)) and covers(known.place, place):
            place = known.place  # It fits both, so they are equal. More can be proved of this one.
        remaining = tuple(each for each in damage if overlap(each.place, place))
        self.drop(tensor, place)
        if any(self._destroys(each, tensor, place) for each in remaining):
            return
        home, keys = self._shelves.home(place), self._state.get(tensor) or ()
        self._update(home, {tensor: (*self._facts(home).get(tensor, ()), Fact(place, remaining))})
        if home not in keys:
            self._state.set(tensor, (*(key for key in keys if tensor in self._facts(key)), home))

    def drop(self, tensor: Value, place: Place) -> None:
        for key in self._shelves.near(place, only_start=True):
            old = self._facts(key).get(tensor, ())
            others = tuple(fact for fact in old if not same(fact.place, place))
            if len(others) < len(old):
                self._update(key, {tensor: others})

    def _update(self, key: Key, changes: Mapping[Value, tuple[Fact, ...]]) -> None:
        facts = {**self._facts(key), **changes}
        for tensor in (tensor for tensor, left in changes.items() if not left):
            del facts[tensor]
        self._state.set(key, facts)

    def _destroys(self, damage: Damage, tensor: Value, place: Place) -> bool:
        if isinstance(damage.cause, int) or not engulfs(damage.place, place):
            return False
        if damage.cause is not None:
            self._lost[tensor] = self._lost[tensor, place.root] = damage.cause
        return True

    def forget(self, key: Hashable) -> None:
        state = self._state
        if isinstance(key, Value) and is_tensor(key):
            for home in state.get(key) or ():
                if key in self._facts(home):
                    self._update(home, {key: ()})
            state.set(key, None)
        elif isinstance(key, Value):
            for other in self._aliases(key):
                aliases = dict(self._aliases(other))
                aliases.pop(key, None)
                state.set(Aliases(other), aliases)
            for each in (Aliases(key), *self._shelves.all_of(key)):
                state.set(each, None)

    # Writes and copies.

    def write(self, written: Place, op: Operation, sparing: Place | None = None) -> None:
        for place, exact in self.images(written):
            if exact and sparing is not None and same(place, sparing):
                continue
            damage = Damage(place, op)
            for key in self._shelves.near(place):
                changes = {
                    tensor: tuple(
                        _damaged(fact, damage)
                        for fact in facts
                        if not self._destroys(damage, tensor, fact.place)
                    )
                    for tensor, facts in self._facts(key).items()
                    if any(overlap(fact.place, place) for fact in facts)
                }
                if changes:
                    self._update(key, changes)

    def carried(self, source: Place, target: Place) -> list[Held]:
        """What `target` holds once it has the contents of `source`."""
        found = []
        shelves = map(self._facts, self._shelves.near(source))
        for tensor, facts in (item for shelf in shelves for item in shelf.items()):
            for fact in facts:
                if not covers(source, fact.place):
                    continue
                place, exact = places.moved(fact.place, source, target)
                if exact:
                    found.append((tensor, Fact(place, moved(fact.damage, source, target))))
        return found

    # Aliases.

    def images(self, place: Place) -> Iterator[Image]:
        """`place` itself, and where it may lie in other roots."""
        yield Image(place, True)
        for other, images in self._aliases(place.root).items():
            back = self._aliases(other).get(place.root, ())
            if any(overlap(image.place, place) for image in back):
                for image in images:
                    if image.exact:
                        yield Image(*places.moved(place, places.whole(place), image.place))
                    else:
                        yield image

    def clash(self, left: Place, right: Place) -> list[bool]:
        """For each way in which they may overlap, whether they then coincide."""
        return [
            exact and same(place, right)
            for place, exact in self.images(left)
            if overlap(place, right)
        ]

    def link(self, pointer: Place, image: Image) -> None:
        """`pointer` is all of its root."""
        everything = covers(image.place, places.whole(image.place)) and len(image.place.boxes) == 1
        back = Image(pointer, image.exact and everything)
        for root, new in ((pointer.root, image), (image.place.root, back)):
            aliases = dict(self._aliases(root))
            aliases[new.place.root] = _either(aliases.get(new.place.root, ()), (new,))
            self._state.set(Aliases(root), aliases)

    # Loops.

    def widen(self, key: Hashable, is_stale: Callable[[Linear], bool]) -> None:
        """Forget bounds that are about to be computed anew."""
        old = self._state.get(key)
        if not isinstance(old, dict):
            return
        new: dict[Any, Any] = {}
        for name, entries in old.items():
            if isinstance(key, Aliases):
                wide = [(places.widened(image.place, is_stale), image) for image in entries]
                new[name] = tuple(Image(p, i.exact and p is i.place) for p, i in wide)
            elif facts := tuple(self._widened(name, entries, is_stale)):
                new[name] = facts
        if new != old:
            self._state.set(key, new)

    def _widened(
        self, tensor: Value, facts: Iterable[Fact], is_stale: Callable[[Linear], bool]
    ) -> Iterator[Fact]:
        for fact in facts:
            place = places.widened(fact.place, is_stale)
            damage = [Damage(places.widened(d.place, is_stale), d.cause) for d in fact.damage]
            if same(place, fact.place) and not any(
                self._destroys(d, tensor, place) for d in damage
            ):
                yield Fact(place, tuple(dict.fromkeys(damage)))


def meet(key: Hashable, old: Any, new: Any, passes: int) -> Any:
    if isinstance(key, Aliases):
        old, new = old or {}, new or {}
        return {root: _either(old.get(root, ()), new.get(root, ())) for root in old | new}
    if not old or not new:
        return None
    if isinstance(old, tuple):
        return tuple(shelf for shelf in old if shelf in new)
    both = {tensor: _both(facts, new.get(tensor, ()), passes) for tensor, facts in old.items()}
    return {tensor: facts for tensor, facts in both.items() if facts}


def _both(old: tuple[Fact, ...], new: tuple[Fact, ...], passes: int) -> tuple[Fact, ...]:
    if old is new:
        return old
    facts = []
    for fact in old:
        if other := next((other for other in new if same(fact.place, other.place)), None):
            known = set(fact.damage)
            more = [d for d in other.damage if d not in known and not _implied(d, fact.damage)]
            if not more or passes < _MOST_PASSES:
                facts.append(Fact(fact.place, (*fact.damage, *more)))
    return tuple(facts)


def _implied(damage: Damage, others: Iterable[Damage]) -> bool:
    return any(
        (not isinstance(other.cause, int) or other.cause == damage.cause)
        and engulfs(other.place, damage.place)
        for other in others
    )


def _either(old: tuple[Image, ...], new: tuple[Image, ...]) -> tuple[Image, ...]:
    images = tuple(dict.fromkeys(old + new))
    anywhere = Image(places.whole(images[0].place), False)
    return (anywhere,) if len(images) > _MOST_IMAGES or anywhere in images else images


def _damaged(fact: Fact, damage: Damage) -> Fact:
    if not overlap(fact.place, damage.place) or _implied(damage, fact.damage[-1:]):
        return fact
    is_write = fact.damage and isinstance(fact.damage[-1].cause, Operation)
    if is_write and (both := places.joined(fact.damage[-1].place, damage.place)):
        return Fact(fact.place, (*fact.damage[:-1], Damage(both, damage.cause)))
    return Fact(fact.place, (*fact.damage, damage))


def moved(damage: Iterable[Damage], source: Place, target: Place) -> tuple[Damage, ...]:
    return tuple(Damage(places.moved(d.place, source, target)[0], d.cause) for d in damage)


def overwritten(damage: Sequence[Damage], cut: Place) -> list[Damage]:
    """What is left of `damage` once `cut` has been written."""
    if len(damage) > _MOST_PIECES:
        return [each for each in damage if not covers(cut, each.place)]
    return [Damage(rest, d.cause) for d in damage for rest in places.without(d.place, cut)]
