"""How each op of the original program turns facts of its operands into facts of its results."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ...analysis.indices import Linear
from ...dialects import linalg
from ...dialects.common.slices import merge
from ...ir import RESHAPE, SLICE, Operation, TensorType, Value
from . import places, semantics
from .contents import Contents, Damage, moved, overwritten
from .faults import stale_read
from .locating import Locator, group
from .places import ZERO, Place, Range, covers, overlap, same
from .pointers import is_buffer
from .witnesses import Witnesses, named


class Tensors:
    def __init__(self, contents: Contents, witnesses: Witnesses, locate: Locator) -> None:
        self._contents = contents
        self._witnesses = witnesses
        self._locate = locate
        self._kept: dict[Value, Sequence[Damage]] = {}  # What each update found in its operand.
        self.needed: set[int] = set()  # The arguments whose contents are read.

    def damage(self, tensor: Value, place: Place) -> Sequence[Damage]:
        return () if tensor in self._witnesses.undefined else self._contents.damage(tensor, place)

    def read(self, subject: Operation, position: int, place: Place, part: Place) -> None:
        for damage in self.damage(subject.operands[position], place):
            if overlap(damage.place, part):
                if not isinstance(damage.cause, int):
                    raise stale_read(subject, position, damage.cause)
                self.needed.add(damage.cause)

    def define(self, tensor: Value, place: Place, damage: Iterable[Damage] = ()) -> None:
        if tensor in self._witnesses.undefined:
            return
        remaining = [each for each in damage if each.cause not in self.needed]
        if remaining and (extent := _extent(tensor, place)) is not place:
            remaining = [each for each in remaining if overlap(each.place, extent)]
        self._contents.put(tensor, place, remaining)

    def before(self, witness: Operation, reads: Iterable[int]) -> None:
        subject, values, locate = witness.props["subject"], witness.operands, self._locate
        if subject.name == "linalg.copy" and self._witnesses.is_unused(subject):
            reads = ()  # It has gone, as any copy may that nothing reads.
        for position in reads:
            if is_buffer(values[position]):
                place = locate(values[position])
                self.read(subject, position, place, locate.accessed(place, subject, values))
        for result, buffer in named(self._witnesses.after.get(subject)):
            if semantics.is_view(subject):
                place = locate(values[semantics.viewed(subject)])
                self._view(witness, place, locate(buffer))
            elif (old := semantics.updated(subject, result)) is not None:
                self._kept[result] = self.damage(subject.operands[old], locate(buffer))

    def after(self, witness: Operation) -> None:
        subject, locate = witness.props["subject"], self._locate
        before = self._witnesses.before.get(subject)
        results = [(tensor, locate(buffer)) for tensor, buffer in named(witness)]
        if before is not None and subject.name in semantics.ASSEMBLIES:
            self._assemble(before, results[0][1] if results else locate(before.operands[1]))
        elif before is not None and semantics.is_view(subject):
            self._finish_view(before, results[0][1])
        elif before is not None and semantics.is_choice(subject):
            self._choose(subject, results[0][1])
        elif not semantics.passes_on(subject):
            for result, place in results:
                damage = self._kept.pop(result, ())
                if damage and before is not None and semantics.overwrites_its_window(subject):
                    window = locate.accessed(place, subject, before.operands)
                    damage = _outside(window, damage, result, place)
                if linalg.is_structured(subject) and any(
                    other is not result and self._contents.clash(place, where)
                    for other, where in results
                    if other not in self._witnesses.undefined
                ):
                    damage = [Damage(place, subject)]
                self.define(result, place, damage)

    # Views.

    def _view(self, before: Operation, source: Place, claimed: Place) -> None:
        subject, place = before.props["subject"], source
        if subject.has(SLICE):
            place = self._locate.slice(source, subject, before.operands, subject.result.type)
        elif subject.has(RESHAPE):
            place = places.reshaped(source, claimed.sizes)
        tensor = subject.operands[semantics.viewed(subject)]
        self.define(
            subject.result, claimed if same(place, claimed) else place, self.damage(tensor, source)
        )

    def _finish_view(self, before: Operation, claimed: Place) -> None:
        """The op's own code may have copied the operand, and taken the view of the copy."""
        subject = before.props["subject"]
        if self._contents.find(subject.result, claimed) is None:
            for fact in self._contents.facts_of(subject.operands[semantics.viewed(subject)]):
                if fact.place.root is claimed.root:
                    self._view(before, fact.place, claimed)

    def _choose(self, subject: Operation, place: Place) -> None:
        select = place.root.defined_by("arith.select") if isinstance(place.root, Value) else None
        damage: list[Damage] = []
        for side in (1, 2):
            tensor, source = subject.operands[side], place
            if select is not None and self._contents.find(tensor, place) is None:
                pointer = self._locate(select.operands[side])
                source, _ = places.moved(place, places.whole(place), pointer)
            damage += moved(self.damage(tensor, source), source, place)
        self.define(subject.result, place, damage)

    # Tensors that are put together from others.

    def _assemble(self, before: Operation, place: Place) -> None:
        subject, values = before.props["subject"], before.operands
        damage: list[Damage] = []
        if subject.name in semantics.INSERTIONS:
            part = self._locate.slice(place, subject, values, subject.operands[0].type)
            destination = subject.operands[1]
            damage = _outside(part, self.damage(destination, place), destination, place)
            parts = [part]
        else:
            parts = self._parts(before, place)
        for tensor, part in zip(subject.operands, parts):
            own = self.damage(tensor, part)
            if self._contents.find(tensor, part):
                # The parts are apart by definition, whether or not their bounds show it.
                for other in parts if own else ():
                    own = own if other is part else overwritten(own, other)
            self.needed.update(each.cause for each in own if isinstance(each.cause, int))
            damage += own
        for tensor, buffer, part in zip(subject.operands, values, parts):
            if not same(part, self._locate(buffer)) and not covers(part, places.whole(part)):
                self._contents.drop(tensor, part)  # Nobody looks for it there again.
        # A parallel insertion has no result: its destination is what the loop goes on with.
        self.define(subject.results[0] if subject.results else subject.operands[1], place, damage)

    def _parts(self, before: Operation, place: Place) -> list[Place]:
        subject, values, locate = before.props["subject"], before.operands, self._locate
        if subject.name == "tensor.pad":
            low = merge(subject.props["static_low"], group(subject, values, "low"))
            return [_box(place, list(map(locate.form, low)), locate(values[0]).sizes)]
        parts, offsets = [], [ZERO] * subject.result.type.rank
        for tensor, buffer in named(before):
            sizes = locate(buffer).sizes
            part = _box(place, offsets, sizes)
            if self._contents.find(tensor, part) is None:
                # A sum of many sizes may be spelt in a way that cannot be compared.
                near = (f.place for f in self._contents.facts_of(tensor) if covers(place, f.place))
                part = next((other for other in near if places.may_be_same(other, part)), part)
            parts.append(part)
            offsets[subject.props["dim"]] += sizes[subject.props["dim"]]
        return parts


def _extent(tensor: Value, place: Place) -> Place:
    """A tensor's type may know sizes that its buffer does not."""
    if not isinstance(tensor.type, TensorType) or tensor.type.rank != len(place.sizes):
        return place
    known = zip(tensor.type.shape, place.sizes)
    sizes = [size if static is None else Linear(static) for static, size in known]
    return place if sizes == place.sizes else _box(place, [ZERO] * len(sizes), sizes)


def _outside(cut: Place, damage: Sequence[Damage], tensor: Value, place: Place) -> list[Damage]:
    return [] if not damage or covers(cut, _extent(tensor, place)) else overwritten(damage, cut)


def _box(place: Place, offsets: Sequence[Linear], sizes: Sequence[Linear]) -> Place:
    return places.sliced(place, [Range(*bounds) for bounds in zip(offsets, sizes)])
