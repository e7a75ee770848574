"""Confirms that every read of a tensor sees that tensor.

The emitted ops say what is written and copied. The witnesses say which tensors are read and
defined, and where. Neither the optimizer's liveness nor its aliases are consulted.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ...analysis.indices import Linear
from ...dialects import func, linalg
from ...dialects.insitu import SHIFT, WITNESS
from ...ir import Block, Operation, Value
from ...ir.symbols import lookup
from . import contents, semantics
from .contents import Aliases, Contents, Damage, Fact, Held, Image
from .control import Edge
from .dataflow import Dataflow
from .faults import fault, origin_note, stale_read
from .locating import Locator, mentioned
from .places import Place, covers, same
from .pointers import Effects, Pointers, bottom_up, declared_effects, is_buffer, is_unknown
from .shelves import Shelf, Shelves
from .tensors import Tensors
from .witnesses import Witnesses, named
from .writes import check_read_only, check_threads

_COUNTERPARTS = {"tensor.extract": "memref.load", "tensor.insert": "memref.store"}


class Contract(NamedTuple):
    """What a function does with tensors. A slot counts through its arguments, then its results."""

    needed: frozenset[int] = frozenset()  # The arguments whose contents it reads.
    shared: frozenset[tuple[int, int, bool]] = frozenset()  # Slots that overlap; if exactly so.
    slots: tuple[frozenset[int], ...] = ()  # For each original result, those that always hold it.


def check_values(module: Operation, read_only: Mapping[Operation, Collection[int]]) -> None:
    """Check a buffer program that has witnesses. `read_only` has positions of arguments."""
    witness = next((op for op in module.walk() if op.name == WITNESS), None)
    if witness is None:
        return
    subject = witness.props["subject"]  # It stands in the original module.
    original = subject.terminator if isinstance(subject, Block) else subject
    effects: dict[Operation, Effects] = {}
    contracts: dict[Operation, Contract] = {}
    for function in filter(func.is_external, func.functions(module)):
        declaration = lookup(original, function.props["sym_name"]) or function
        reads, writes, *_ = declared_effects(declaration)
        effects[function] = Effects(reads, writes.difference(read_only.get(function, ())))
        contracts[function] = Contract(reads)

    def visit(pointers: Pointers) -> bool:
        function = pointers.timeline.function
        known = contracts.get(function, Contract())
        needed, shared, slots = _Walk(pointers, contracts).check(read_only.get(function, ()))
        contracts[function] = Contract(known.needed | needed, known.shared | shared, slots)
        return contracts[function] != known

    bottom_up(module, visit, effects)


class _Walk(Dataflow):
    def __init__(self, pointers: Pointers, contracts: Mapping[Operation, Contract]) -> None:
        super().__init__(pointers.timeline)
        self._pointers = pointers
        self._contracts = contracts
        self._locate = Locator(pointers)
        self._witnesses = Witnesses(pointers)
        self._lifetimes = self._witnesses.lifetimes
        self._dying = self._lifetimes.by_last_op()
        self._contents = Contents(self.state, Shelves(self._locate.known()))
        self._tensors = Tensors(self._contents, self._witnesses, self._locate)
        self._users = {*pointers.users, *self._witnesses.all}
        self._shared: set[tuple[int, int, bool]] = set()
        self._slots: dict[int, set[int]] = {}

    def check(self, read_only: Collection[int]) -> Contract:
        if self._witnesses.all:
            check_read_only(self._pointers, read_only)
            check_threads(self._pointers, self._witnesses, self._locate)
        self.run([self.timeline.function, *self._users])
        count = max(self._slots, default=-1) + 1
        slots = tuple(frozenset(self._slots.get(i, ())) for i in range(count))
        return Contract(frozenset(self._tensors.needed), frozenset(self._shared), slots)

    def meet(self, key: Hashable, old: Any, new: Any, passes: int) -> Any:
        return contents.meet(key, old, new, passes)

    # Ops.

    def step(self, op: Operation) -> bool:
        for tensor, buffer in self._witnesses.foreign.get(op, ()):
            self._tensors.define(tensor, self._locate(buffer))
        if op.name == "func.return":
            self._return(op)
        elif op not in self._users:
            pass
        elif op.name == WITNESS:
            self._witness(op)
        elif op.name == "memref.copy":
            self._copy(op, *map(self._locate, op.operands))
        elif op.name == "bufferization.clone":
            self._copy(op, self._locate(op.operands[0]), self._locate(op.result))
        else:
            self._access(op)
            self._link_results(op)
        return True

    def finish(self, op: Operation) -> None:
        for key in self._dying.get(op, ()):
            self._contents.forget(key)

    def _witness(self, op: Operation) -> None:
        subject, role = op.props["subject"], op.props["role"]
        if role == "enter":
            self._enter(op, subject)
        elif subject.name == "func.call":
            if role == "before":
                self._tensors.before(op, self._read_operands(op))
        elif role == "after":
            self._tensors.after(op)
        elif subject.name != "func.return":
            self._tensors.before(op, semantics.read_operands(subject))

    def _enter(self, witness: Operation, block: Block) -> None:
        owner = block.parent_op
        assert owner is not None
        is_entry = block.parent is not None and block is block.parent.blocks[0]
        for tensor, buffer in named(witness) if is_entry else ():
            place = self._locate(buffer)
            if owner.name == "func.func":
                self._tensors.define(tensor, place, [Damage(place, tensor.index)])
            elif not semantics.passes_on(owner):
                self._tensors.define(tensor, place)

    def _read_operands(self, before: Operation) -> list[int]:
        subject = before.props["subject"]
        positions = semantics.read_operands(subject)
        if subject.name != "func.call":
            return positions
        needed = self._contract(before, subject.props["callee"]).needed
        return [position for position in positions if position in needed]

    def _contract(self, user: Operation, name: str) -> Contract:
        callee = lookup(user, name)
        return self._contracts.get(callee, Contract()) if callee else Contract()

    def _copy(self, op: Operation, source: Place, target: Place) -> None:
        if source == target:
            return
        held = self._contents.carried(source, target)
        is_safe = all(self._contents.clash(source, target))
        if not same(source, target):
            # A source that is either the target or apart from it keeps its contents.
            self._contents.write(target, op, sparing=source if is_safe else None)
        for tensor, fact in held:
            is_intact = is_safe or SHIFT in op.attrs
            self._contents.put(
                tensor, fact.place, fact.damage if is_intact else [Damage(target, op)]
            )

    def _access(self, op: Operation) -> None:
        reads, writes = self._pointers.accesses(op)
        claim, locate = self._witnesses.claim.get(op), self._locate
        subject = self._witnesses.subject_of(op)
        if subject is not None and is_unknown(op) and subject in self._witnesses.after:
            results = [buffer for _, buffer in named(self._witnesses.after[subject])]
            writes = [position for position in reads if op.operands[position] in results]
        elif claim is not None and subject is not None and subject.name not in semantics.ASSEMBLIES:
            self._check_operands(op, claim, reads, writes)
        for position in writes:
            place = locate(op.operands[position])
            self._contents.write(locate.accessed(place, op, op.operands), op)

    def _check_operands(
        self, op: Operation, before: Operation, reads: Sequence[int], writes: Sequence[int]
    ) -> None:
        """The op reads what its witness names, and overwrites none of that while it does."""
        subject, locate = before.props["subject"], self._locate
        undefined = self._witnesses.undefined
        if op.name == "func.call" == subject.name:
            self._check_outputs(op, subject, writes)
            reads = [i for i in self._read_operands(before) if is_buffer(op.operands[i])]
        elif _COUNTERPARTS.get(subject.name, subject.name) == op.name or linalg.is_structured(op):
            self._check_results(op, subject, writes)
        else:
            return
        given = {
            position: locate(before.operands[position])
            for position in semantics.read_operands(subject)
            if is_buffer(before.operands[position]) and subject.operands[position] not in undefined
        }
        for position in reads:
            place = locate(op.operands[position])
            source = next((i for i in given if same(given[i], place)), None)
            if source is None:
                self._check_unnamed(op, before, place)
                continue
            for output in writes:
                clashes = self._contents.clash(place, written := locate(op.operands[output]))
                if output == position or not clashes:
                    continue
                # Where a pointer to a part of a buffer lies is exact only from the pointer's side.
                coincide = all(clashes) or all(self._contents.clash(written, place) or [False])
                if not (coincide and semantics.is_elementwise(op, position, output)):
                    raise stale_read(subject, source, op)

    def _check_unnamed(self, op: Operation, before: Operation, place: Place) -> None:
        """Besides its tensors, an op may read its own memrefs and what is undefined anyway."""
        subject = before.props["subject"]
        for value in subject.operands:
            if is_buffer(value) or value in self._witnesses.undefined:
                return
            if self._contents.find(value, place):
                return
        raise fault(op, "reads a buffer that holds none of its operands", origin_note(place.root))

    def _check_results(self, op: Operation, subject: Operation, writes: Sequence[int]) -> None:
        after = self._witnesses.after.get(subject)
        written = [self._locate(op.operands[position]) for position in writes]
        for tensor, buffer in named(after) if written else ():
            if not any(same(self._locate(buffer), place) for place in written):
                raise fault(op, f"does not write the buffer that is to hold result {tensor.index}")

    def _check_outputs(self, call: Operation, subject: Operation, writes: Sequence[int]) -> None:
        """A callee takes it that the tensors which it writes are apart."""
        own = {position for position, value in enumerate(subject.operands) if is_buffer(value)}
        for left, right in itertools.combinations(sorted(writes), 2):
            first, second = (self._locate(call.operands[i]) for i in (left, right))
            if not {left, right} <= own and self._contents.clash(first, second):
                raise fault(call, f"writes its operands {left} and {right}, which may overlap")

    def _link_results(self, op: Operation) -> None:
        locate, values = self._locate, [*op.operands, *op.results]
        if op.name == "func.call":
            contract = self._contract(op, op.props["callee"])
            for slot, other, exact in sorted(contract.shared):
                pointer, place = locate(values[slot]), locate(values[other])
                if pointer.root is not values[slot]:
                    continue
                if other < len(op.operands):
                    self._link(pointer, place, exact)
                else:  # What else the other result may be says nothing of this one.
                    self._contents.link(pointer, Image(place, exact))
            self._define_results(op, contract, values)
        elif not op.regions:
            for result in (value for value in op.results if value in self._pointers.sources):
                for operand in filter(is_buffer, op.operands):
                    self._link(locate(result), locate(operand), op.name == "arith.select")

    def _link(self, pointer: Place, place: Place, exact: bool) -> None:
        for image in list(self._contents.images(place)):
            if image.place.root is not pointer.root:
                self._contents.link(pointer, Image(image.place, exact and image.exact))

    def _define_results(self, call: Operation, contract: Contract, values: list[Value]) -> None:
        """Results are where the callee leaves them, whatever the witness says."""
        following = call.next
        while following is not None and following.name != WITNESS and following.name != call.name:
            following = following.next
        if following is None or following.props.get("role") != "after":
            return
        if following.props["subject"].name != "func.call":
            return
        for tensor, buffer in named(following):
            slots = contract.slots[tensor.index] if tensor.index < len(contract.slots) else ()
            for holder in [values[slot] for slot in sorted(slots)] or [buffer]:
                self._tensors.define(tensor, self._locate(holder))

    def _return(self, op: Operation) -> None:
        values = [*self.timeline.function.body.args, *op.operands]
        slots = {slot: self._locate(value) for slot, value in enumerate(values) if is_buffer(value)}
        for slot in slots.keys() - range(len(values) - len(op.operands)):
            for other in (other for other in slots if other < slot):
                clashes = self._contents.clash(slots[slot], slots[other])
                self._shared.update((slot, other, exact) for exact in clashes)
        claim, subject = self._witnesses.claim.get(op), self._witnesses.subject_of(op)
        if claim is None or subject is None or subject.name != op.name:
            return
        for position in semantics.read_operands(subject):
            if is_buffer(claim.operands[position]):
                place = self._locate(claim.operands[position])
                self._tensors.read(subject, position, place, place)
                holders = {i for i, at in slots.items() if same(place, at) and covers(place, at)}
                self._slots[position] = self._slots.get(position, holders) & holders

    # Edges.

    def cross(self, edge: Edge, changed: Callable[[], Iterable[Hashable]]) -> bool:
        """All receivers are assigned at once, as in a parallel copy."""
        locate, renamings = self._locate, self._witnesses.renamings(edge)
        moves = [(locate(old), locate(new)) for old, new in self._pointers.moves(edge)]
        arriving = [held for move in moves for held in self._contents.carried(*move)]
        links = self._links(moves)
        position, replaced = self.timeline.position(edge.target), {new.root for _, new in moves}

        # A block that was put on an edge, to hold copies, has the target's tensors already.
        awaited = self._witnesses.entering.get(edge.target, ())

        def survives(key: Hashable) -> bool:
            is_over = key in replaced or self._lifetimes.is_over(key, position)
            return not is_over or key in awaited

        renamed: list[Held] = []
        for old, new in renamings:
            self._contents.inherit_blame(new, old)
            facts = [fact for fact in self._contents.facts_of(old) if survives(fact.place.root)]
            facts += [fact for tensor, fact in arriving if tensor is old]
            if old in self._witnesses.undefined:
                facts = self._anywhere(old, new, edge)
            renamed += [(new, fact) for fact in facts]
        overwritten = {receiver for _, receiver in renamings}
        for key in [*changed(), *replaced, *overwritten]:
            key = key.root if isinstance(key, Aliases | Shelf) else key
            if key in overwritten or not survives(key):
                self._contents.forget(key)
        for tensor, fact in arriving:
            if tensor not in overwritten and survives(tensor):
                self._contents.put(tensor, *fact)
        for tensor, fact in renamed:
            self._tensors.define(tensor, *fact)
        for pointer, image, is_sibling in links:
            if is_sibling or survives(image.place.root):
                self._contents.link(pointer, image)
        if self.repeats(edge):
            self._widen(position, changed())
        return True

    def _anywhere(self, undefined: Value, receiver: Value, edge: Edge) -> list[Fact]:
        """What is undefined is in whichever buffer it is said to be, before and after the edge."""
        claim = self._witnesses.claim.get(edge.source)  # The end of an scf.forall has none.
        buffers = [buffer for tensor, buffer in named(claim) if tensor is undefined]
        return [Fact(self._locate(each)) for each in (*buffers, self._witnesses.home[receiver])]

    def _links(self, moves: Sequence[tuple[Place, Place]]) -> list[tuple[Place, Image, bool]]:
        """The aliases of each receiver, and whether they are with another receiver."""
        links = []
        earlier: dict[Hashable, list[tuple[Place, Place]]] = {}
        for old, new in moves:
            images = list(self._contents.images(old))
            links += [(new, image, False) for image in images]
            for root in dict.fromkeys(image.place.root for image in images):
                for other_old, other_new in earlier.get(root, ()):
                    clashes = self._contents.clash(old, other_old)
                    links += [(new, Image(other_new, exact), True) for exact in clashes]
            earlier.setdefault(old.root, []).append((old, new))
        return links

    def _widen(self, position: int, keys: Iterable[Hashable]) -> None:
        def is_stale(form: Linear) -> bool:
            return any(self.timeline.birth(value) >= position for value in mentioned(form))

        for key in keys:
            self._contents.widen(key, is_stale)
