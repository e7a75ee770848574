"""Carries out a plan: turns one function's tensors into buffers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..analysis.channels import Channel, channels_of, passed_span, remove_channels
from ..dialects import func, memref
from ..dialects.insitu import WITNESS
from ..ir import CAST, WRAPPER, Block, Builder, Operation, Region, Type, Value
from ..ir.dominance import is_available, reverse_postorder
from ..ir.views import view_root, view_source
from ..provenance import Purpose, with_purpose
from .copies import layouts
from .copies.views import passing_point
from .effects import rule_for
from .options import Options
from .plan import READ_ONLY_ARGUMENT, Plan, Reason
from .scope import Kind
from .site import ConstantPool, Site
from .summaries import Summary

Originals = Mapping[Operation | Block, Operation | Block]
_Typed = list[tuple[Type, func.Attributes]]

_SNAPSHOT = Purpose("conflict", "the memref may change while the tensor is still needed")
_COPIED_BACK = Purpose(
    "carried", "the next trip needs it in the loop's own buffer, and it was not computed there"
)


def _for_purpose(builder: Builder, purpose: Purpose) -> Builder:
    return Builder(builder.block, builder.anchor, with_purpose(builder.loc, purpose))


def _refusal(reason: Reason) -> Purpose:
    value, read = reason.value, reason.read
    return Purpose(
        "conflict",
        reason.text,
        is_refusal=True,
        subject=(value.op or value).loc if value else None,
        reader=read.op.loc if read else None,
        argument=value.index if value and reason.text == READ_ONLY_ARGUMENT else None,
    )


@dataclass
class Rewriter:
    """Ops with rules are replaced. Control flow is kept, and its values change type in place."""

    plan: Plan
    options: Options
    summaries: Mapping[Operation, Summary]
    constants: ConstantPool
    originals: Originals | None  # An untouched copy for the witnesses, if they are wanted.

    def function(self, function: Operation) -> None:
        self.summary = self.summaries[function]
        self.buffers: dict[Value, Value] = {}
        self.tensor_types = {value: value.type for value in self.plan.types}
        self.replaced: list[Operation] = []
        self.dropped: list[Channel] = []
        self.region(function.regions[0])
        for op in self.replaced:
            op.set_operands(())
        remove_channels(self.dropped)
        for op in reversed(self.replaced):
            op.erase()
        if self.options.converts_signatures:
            retype_signature(function, self.summary)

    # Values.

    def is_converted(self, value: Value) -> bool:
        return value in self.plan.types and value not in self.plan.foreign

    def buffer(self, value: Value) -> Value:
        if value not in self.buffers and value in self.plan.foreign:
            block, type = value.block, self.plan.types[value]
            builder = (
                Builder.after(value.op) if value.op else Builder(block, block.first, value.loc)
            )
            cast = builder.op("bufferization.to_buffer", [value], [type], read_only=True)
            self.buffers[value] = cast.result
        return self.buffers.get(value, value)

    def retype(self, values: Sequence[Value]) -> list[Value]:
        """Make memrefs of the tensors that have no buffer yet. Returns all the buffers."""
        for value in values:
            if self.is_converted(value) and value not in self.buffers:
                value.type, self.buffers[value] = self.plan.types[value], value
        return [self.buffer(value) for value in values]

    def copy_of(
        self, builder: Builder, buffer: Value, type: Type, purpose: Purpose, contents: bool = True
    ) -> Value:
        builder = _for_purpose(builder, purpose)
        new = layouts.allocate_like(builder, buffer, type, self.options.alignment)
        if contents:
            builder.op("memref.copy", [buffer, new])
        return new

    def operands(
        self, op: Operation, builder: Builder, old: dict[int, Value] | None = None
    ) -> list[Value]:
        """The buffers that the op works on. `old` collects the contents of separable updates."""
        plan, buffers = self.plan, [self.buffer(operand) for operand in op.operands]
        for position, buffer in enumerate(buffers) if plan.copies else ():
            if (copy := plan.copies.get((op, position))) is not None:
                contents = copy.contents
                if contents and old is not None and plan.effects[op].is_separable(position):
                    old[position], contents = buffer, False
                early = self.before_source(op, position)
                buffers[position] = self.copy_of(
                    early or builder, buffer, copy.type, _refusal(copy.reason), contents
                )
        return buffers

    def before_source(self, op: Operation, position: int) -> Builder | None:
        """Where to copy the destination of an insertion: before the inserted part is computed, so
        that forwarding can compute the part in the copy."""
        update = self.plan.effects[op].update_of(position) if op in self.plan.effects else None
        if update is None or update.source is None:
            return None
        made = view_root(self.buffer(op.operands[update.source])).defined_by("memref.alloc")
        if made is None or made.parent is not op.parent:
            return None
        point = passing_point(made)
        is_ready = is_available(op.operands[position], point)
        return Builder(point.block, point, op.loc) if is_ready else None

    def witness(
        self, builder: Builder, role: str, subject: Operation | Block, values: Sequence[Value]
    ) -> None:
        """Record, for the checker, the buffers that stand for the tensors of an op or block."""
        if self.originals is not None:
            builder.op(WITNESS, [values], role=role, subject=self.originals[subject])

    # Regions.

    def region(self, region: Region) -> None:
        for block in reverse_postorder(region):
            self.block(block)

    def block(self, block: Block) -> None:
        ops, kinds = block.ops, self.plan.kinds
        if any(map(self.is_converted, block.args)):
            builder = Builder(block, block.first, block.owner.loc)
            self.witness(builder, "enter", block, self.retype(block.args))
        for op in ops:
            if op in kinds:
                getattr(self, f"visit_{kinds[op]}")(op)
            elif op.regions:
                self.regions(op)

    def regions(self, op: Operation) -> None:
        for region in op.regions:
            self.region(region)

    def builder_for(self, op: Operation) -> Builder:
        """Where the op's copies go. The regions of some ops can hold nothing more."""
        parent = op.block.owner
        return Builder(parent.block, parent, op.loc) if parent.has(WRAPPER) else Builder.before(op)

    # Ops.

    def visit_plain(self, op: Operation) -> None:
        if op.name == "tensor.parallel_insert_slice":
            if op.prev is None:
                self.insertions(op.block.ops)
            return
        old: dict[int, Value] = {}
        builder = self.builder_for(op)
        operands = self.operands(op, builder, old)
        if op in self.plan.snapshots:
            operands = [self.copy_of(builder, operands[0], self.plan.types[op.result], _SNAPSHOT)]
        self.witness(builder, "before", op, [old.get(i, value) for i, value in enumerate(operands)])
        self.regions(op)
        results = self.apply_rule(op, Builder.before(op), operands, old)
        if (parent := op.block.owner).has(WRAPPER):
            self.witness(Builder.after(parent), "after", op, parent.results)
        else:
            self.witness(builder, "after", op, results)

    def apply_rule(
        self, op: Operation, builder: Builder, operands: list[Value], old: dict[int, Value]
    ) -> Sequence[Value]:
        rule = rule_for(op.name)
        assert rule is not None
        plan, alignment = self.plan, self.options.alignment
        site = Site(
            builder,
            operands,
            self.constants,
            plan.effects[op],
            old,
            op in plan.in_position,
            plan.shifts.get(op),
            plan.types,
            alignment,
        )
        results = rule.rewrite(op, site)
        for result, new in zip(op.results, results, strict=True):
            if result in self.plan.types:
                self.buffers[result] = new
            else:
                result.replace_uses(new)
        self.replaced.append(op)
        return results

    def insertions(self, ops: list[Operation]) -> None:
        """All sources are made safe before the first is inserted."""
        builder = self.builder_for(ops[0])
        staged = [self.operands(op, builder) for op in ops]
        for op, operands in zip(ops, staged):
            self.witness(builder, "before", op, operands)
            self.apply_rule(op, builder, operands, {})
            self.witness(builder, "after", op, ())

    def pass_on(self, op: Operation, types: Mapping[int, Type]) -> None:
        """Give a terminator, call or select its buffers, cast to what its receivers take."""
        builder = Builder.before(op)
        operands = self.operands(op, builder)
        for position, buffer in enumerate(operands):
            if (op, position) in self.plan.copied_back:
                operands[position] = self.buffer(op.block.owner.body.args[position - len(operands)])
                _for_purpose(builder, _COPIED_BACK).op("memref.copy", [buffer, operands[position]])
        for position, type in types.items():
            operands[position] = memref.cast(builder, operands[position], type)
        self.witness(builder, "before", op, operands)
        op.set_operands(operands)

    def receive(self, op: Operation) -> None:
        self.witness(Builder.after(op), "after", op, self.retype(op.results))

    def visit_edge(self, op: Operation) -> None:
        parent = op.block.owner
        receivers: dict[int, Value] = {}
        for edge, successor in enumerate(op.successors):
            receivers.update(zip(passed_span(op, edge), successor.args))
        if not op.successors and self.plan.kinds[parent] is Kind.CHOICE:
            receivers = dict(enumerate(parent.results))
        elif not op.successors and op.name != "scf.condition":
            arguments = enumerate(parent.body.args[-len(op.operands) :])
            receivers = {i: argument for i, argument in arguments if argument in self.plan.rotating}
        types = self.plan.types
        self.pass_on(op, {i: types[value] for i, value in receivers.items() if value in types})

    def visit_loop(self, op: Operation) -> None:
        self.pass_on(op, {})
        if op.name == "scf.forall":
            first = len(op.operands) - len(op.results)
            channels = [
                Channel((result, op.body.args[i - len(op.results)]), [(op, first + i)])
                for i, result in enumerate(op.results)
            ]
        else:
            channels = list(channels_of(op))
        for channel in channels:
            if any(value in self.plan.staying for value in channel.values):
                self.drop(channel, op.operands[channel.sources[0][1]])
        self.region(op.regions[0])
        if op.name == "scf.while":
            self.drop_outer(op, channels[len(op.operands) :])
            self.region(op.regions[1])
        self.receive(op)

    def drop(self, channel: Channel, buffer: Value) -> None:
        self.buffers.update(dict.fromkeys(channel.values, buffer))
        self.dropped.append(channel)

    def drop_outer(self, op: Operation, channels: Sequence[Channel]) -> None:
        """What is always one buffer from outside the op need not pass through it."""
        for channel in channels:
            passed = {user.operands[position] for user, position in channel.sources}
            if channel.values[0] in self.plan.types and len(passed) == 1:
                (buffer,) = passed
                if not op.defines(buffer):
                    self.drop(channel, buffer)

    def visit_choice(self, op: Operation) -> None:
        self.regions(op)
        self.drop_outer(op, list(channels_of(op)))
        self.receive(op)

    def visit_select(self, op: Operation) -> None:
        self.pass_on(op, dict.fromkeys((1, 2), self.plan.types[op.result]))
        self.receive(op)

    def visit_call(self, op: Operation) -> None:
        callee = self.summaries[func.callee(op)]
        self.pass_on(op, callee.parameters)
        for index, result in callee.results.items():
            value = op.results[index]
            if self.options.whole_program and result.argument is not None:
                passed, type = op.operands[result.argument], self.plan.types[value]
                source = view_source(passed, CAST)
                if source and layouts.fits(source.type, type):
                    passed = source
                self.buffers[value] = memref.cast(Builder.before(op), passed, type)
                value.type = result.type
        self.receive(op)

    def visit_return(self, op: Operation) -> None:
        results = self.summary.results
        # What is copied into the caller's buffer, or is there already, may have any layout.
        gone = dict(self.summary.delivered)
        if self.options.whole_program:
            gone |= {i: None for i, result in results.items() if result.argument is not None}
        self.pass_on(op, {i: result.type for i, result in results.items() if i not in gone})

    def visit_opaque(self, op: Operation) -> None:
        builder = self.builder_for(op)
        for position, operand in enumerate(op.operands):
            if self.is_converted(operand):
                buffer, type = self.buffer(operand), self.tensor_types[operand]
                tensor = builder.value("bufferization.to_tensor", [buffer], type, restrict=True)
                op.set_operand(position, tensor)
        self.regions(op)


def retype_signature(function: Operation, summary: Summary) -> None:
    def retyped(entries: _Typed, types: Mapping[int, Type]) -> _Typed:
        return [
            (types.get(i, type), {k: attrs[k] for k in attrs if not k.startswith("bufferization.")})
            for i, (type, attrs) in enumerate(entries)
        ]

    returned = {i: result.type for i, result in summary.results.items()}
    inputs = retyped(func.typed_arguments(function), summary.parameters)
    func.set_signature(function, inputs, retyped(func.typed_results(function), returned))
