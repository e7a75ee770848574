"""The witnesses of one function, and what follows from them without any dataflow."""

from __future__ import annotations

from collections.abc import Iterator

from ...dialects.insitu import WITNESS
from ...ir import Block, Operation, TensorType, Value
from . import semantics
from .control import Edge, Lifetimes, entry_edges, exit_edges
from .pointers import Pointers, is_buffer
from .semantics import is_tensor


def named(witness: Operation | None) -> Iterator[tuple[Value, Value]]:
    """Each tensor of the original program that the witness speaks of, and its memref."""
    if witness is None:
        return iter(())
    subject, role = witness.props["subject"], witness.props["role"]
    values = getattr(subject, {"before": "operands", "after": "results", "enter": "args"}[role])
    pairs = zip(values, witness.operands)
    return ((tensor, buffer) for tensor, buffer in pairs if is_tensor(tensor) and is_buffer(buffer))


class Witnesses:
    def __init__(self, pointers: Pointers) -> None:
        self._pointers = pointers
        self.all = [op for op in pointers.timeline.ops if op.name == WITNESS]
        self.before: dict[Operation, Operation] = {}  # By subject.
        self.after: dict[Operation, Operation] = {}
        self.home: dict[Value, Value] = {}  # The memref in which each tensor is defined.
        self.entering: dict[Block | Operation, set[Value]] = {}  # The tensors of each "enter".
        self.claim: dict[Operation, Operation] = {}  # The "before" of the op that it is code for.
        # Tensors that have no witnessed definition, by the op at which they are taken to be held.
        self.foreign: dict[Operation, dict[tuple[Value, Value], None]] = {}
        self.undefined: set[Value] = set()
        self._operands: set[Value] = set()
        self.lifetimes = Lifetimes(pointers.timeline)
        self._index()
        self._find_undefined()
        self._follow()

    def _index(self) -> None:
        current: dict[Block, Operation] = {}
        for op in self._pointers.timeline.ops:
            if op.name != WITNESS:
                if op.block in current:
                    self.claim[op] = current[op.block]
                continue
            subject, role = op.props["subject"], op.props["role"]
            if role == "before":
                self.before[subject] = current[op.block] = op
                self._operands.update(subject.operands)
                for tensor, buffer in named(op):
                    if tensor not in self.home:
                        source = self._pointers.first_name(buffer)
                        since = source.defined_by("bufferization.to_buffer") or op
                        self.foreign.setdefault(since, {})[tensor, buffer] = None
                continue
            self.home.update(named(op))
            if role == "after":
                self.after[subject] = op
                current.pop(op.block, None)
            else:
                self.entering[op.block] = {tensor for tensor, _ in named(op)}

    def _find_undefined(self) -> None:
        sources: dict[Value, list[Value]] = {}
        for subject in filter(semantics.passes_on, self.before):
            for edge in entry_edges(subject) if subject.regions else exit_edges(subject):
                for value, receiver in zip(edge.passed, edge.receivers):
                    sources.setdefault(receiver, []).append(value)
        for tensor in self.home:
            op, origins = tensor.op, sources.get(tensor)
            if op is not None and semantics.is_view(op):
                origins = [op.operands[semantics.viewed(op)]]
            elif op is not None and semantics.is_choice(op):
                origins = op.operands[1:]
            elif (owner := op or tensor.block.parent_op) and owner.name == "scf.forall":
                origins = None  # Insertions define it.
            is_empty = isinstance(tensor.type, TensorType) and 0 in tensor.type.shape
            inherits = origins and self.undefined.issuperset(origins)
            if is_empty or inherits or (op and semantics.is_undefined(op)):
                self.undefined.add(tensor)

    def _follow(self) -> None:
        lifetimes, pointers = self.lifetimes, self._pointers
        lifetimes.follow(lambda value: pointers.root(value) if is_buffer(value) else None)
        for argument in filter(is_buffer, pointers.timeline.function.body.args):
            lifetimes.keep(argument)
        for witness in self.all:
            subject, role = witness.props["subject"], witness.props["role"]
            if role != "before":
                for tensor, buffer in named(witness):
                    lifetimes.born(tensor, witness)
                    if role == "enter" and subject.parent_op.name == "scf.forall":
                        self._use(tensor, buffer, witness.block.terminator)
                continue
            for tensor, buffer in named(witness):
                self._use(tensor, buffer, self.after.get(subject) or witness.block.terminator)

    def _use(self, tensor: Value, buffer: Value, user: Operation) -> None:
        self.lifetimes.used(tensor, user)
        self.lifetimes.used(self._pointers.root(buffer), user)

    def is_unused(self, subject: Operation) -> bool:
        return bool(subject.results) and self._operands.isdisjoint(subject.results)

    def subject_of(self, op: Operation) -> Operation | None:
        claim = self.claim.get(op)
        return claim.props["subject"] if claim else None

    def renamings(self, edge: Edge) -> list[tuple[Value, Value]]:
        """The tensors that the original program passes along `edge`, and those that they become."""
        op = edge.source
        is_entry = bool(op.regions) and op.next is not None
        subject = self.subject_of(op)
        if op.name == "scf.forall.in_parallel" and op.parent_op is not None:
            forall = self.subject_of(op.parent_op)
            subject = forall.body.terminator if forall and forall.name == "scf.forall" else None
        if subject is None or subject.name != op.name:
            return []
        edges = entry_edges if is_entry else exit_edges
        original = edges(subject)[edges(op).index(edge)]
        pairs = zip(original.passed, original.receivers)
        return [(value, receiver) for value, receiver in pairs if receiver in self.home]
