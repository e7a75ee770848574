"""Translating one function: the table of rules, and the state that rules work on.

Every function takes `%run` first, which points to the call frame of the entry (see `entry.py`).
It returns a status before its results: 0, or the number of a failure.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice

from ...dialects.arm_sme import is_tile
from ...dialects.insitu import PINNED
from ...ir import BaseMemRefType, Block, MemRefType, Operation, Type, Value, VectorType, byte_size
from ...ir.types import MOST_HARDWARE_VSCALE
from .emitter import SUCCESS, TRUE, Emitter, Join, Kind
from .lanes import by_segments, concatenate, part, segments
from .output import Failure, Generated, Routine
from .predicates import prefix, where_live
from .values import (
    Buffer,
    Held,
    Reg,
    Scalable,
    Term,
    Unsupported,
    as_term,
    constant,
    element_of,
    layout_of,
    rows_of,
)

# A rule returns its op's only result, or binds the results itself.
Rule = Callable[["Function", Operation], Held | None]
RULES: dict[str, Rule] = {}

RUN = Reg("ptr", 0, "%run")

_MOST_ELEMENTS_IN_REGISTERS = 512
_SHORT_BLOCK = 200  # Instructions. Selecting them takes time that is quadratic in a block.
_UNSAFE_IN_SYMBOLS = re.compile(r"[^A-Za-z0-9_.]")


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def symbol_for(prefix: str, name: str) -> str:
    """The prefix keeps a program's names apart from those of LLVM and the C library."""
    return f"{prefix}.{_UNSAFE_IN_SYMBOLS.sub(lambda match: f'${ord(match[0]):x}$', name)}"


class Function(Emitter):
    rules: Mapping[str, Rule] = RULES

    def __init__(self, output: Generated, strict_fp: bool, inline_data: bool = True) -> None:
        super().__init__(output.target)
        self.vscale = output.target.vscale  # The only one with which this code may run.
        self.output = output
        self.strict_fp = strict_fp
        self.inline_data = inline_data  # Whether small constants may be written as text.
        self.values: dict[Value, Held] = {}
        self.needs: dict[str, None] = {}
        self.trips = 1.0  # How often the current op runs in one call, as an estimate.
        self.most_trips = 1.0
        self.calls: list[tuple[str, float]] = []
        self.stack_grew = False  # In the innermost scope that frees stack memory.
        self.checks_stack = False
        self.plan: dict[Block, list[list[Operation]]] = {}  # Long blocks, cut into pieces.
        self.spilled_tiles: dict[tuple[int, int], Reg] = {}  # By number and bytes of an element.
        self.pieces: list[str] = []  # The routines that those became.
        self.walked: dict[Operation, tuple[Reg, int]] = {}  # Accesses, as in `walks.py`.
        self._is_halved = output.target.has("v")
        self._failed: Join | None = None

    def helper(self) -> Function:
        """A new function, for code that runs as often as the current op."""
        helper = Function(self.output, self.strict_fp, self.inline_data)
        helper.plan, helper.trips, helper.most_trips = self.plan, self.trips, self.trips
        helper.vscale = self.vscale
        return helper

    def run(self, block: Block) -> Operation:
        """Translate all but the terminator, and return that."""
        op = block.first
        while op is not None and op.next is not None:
            self.translate(op)
            op = op.next
        return block.terminator

    def translate(self, op: Operation) -> None:
        found = self.rules.get(op.name)
        if found is None:
            raise op.error("cannot be compiled to native code")
        self.location = op.loc
        try:
            result = found(self, op)
        except Unsupported as error:
            raise error.at(op) from None
        if isinstance(result, list) and PINNED in op.attrs and self.target.is_bare_metal:
            result = list(map(self.pinned, result))
        if result is not None:
            self.values[op.result] = result
        for value in op.results:
            self.count_spill(value.type)

    def pinned(self, reg: Reg) -> Reg:
        """The same value, from an empty instruction that LLVM can neither see through nor move.
        Only for what one integer register of a microcontroller holds, or one vector of Helium."""
        is_vector = reg.kind == ("i32", 4) and self.target.has("mve")
        if not is_vector and reg.kind not in (("i32", 0), ("ptr", 0)):
            return reg
        operands = f'"", "={"w" if is_vector else "r"},0"({reg})'
        return self.emit(*reg.kind, f"call {reg.type} asm sideeffect {operands} nounwind")

    def count_spill(self, type: Type) -> None:
        """LLVM keeps a large vector in the frame, and often a copy of it as well."""
        if isinstance(type, VectorType) and type.element_count > _MOST_ELEMENTS_IN_REGISTERS:
            scale = (self.vscale or MOST_HARDWARE_VSCALE) if any(type.scalable) else 1
            self.frame_bytes += 2 * scale * type.element_count * byte_size(type.element)

    def routine(self, symbol: str, header: str, attributes: str = "nounwind") -> Routine:
        lines = self.lines()
        # No architecture selects instructions quickly for rows of several registers.
        registers_in_a_row = max(self.longest_block // len(lines), 1)
        is_slow = self.target.architecture.needs_short_blocks or registers_in_a_row > 1
        longest = -(-_SHORT_BLOCK // registers_in_a_row)
        cut = self.lines(longest) if is_slow and len(lines) > longest else lines
        body, short = "\n".join(lines), "\n".join(cut) if len(cut) > len(lines) else None
        work = len(lines) * self.most_trips
        if self.target.is_scalable:
            unit = 2 if self.target.has("v") else 1
            least, most = self.vscale or 1, self.vscale or MOST_HARDWARE_VSCALE
            attributes += f" vscale_range({least * unit},{most * unit})"
        measures = len(lines), self.longest_block, self.widest_row, work
        needs, stack = tuple(self.needs), (self.frame_bytes, self.checks_stack)
        return Routine(symbol, header, attributes, body, short, needs, *measures, *stack)

    def export(self, symbol: str, header: str) -> None:
        """End a function that is called from outside."""
        # With no range for `vscale`, or LLVM would fold away the check of the machine's length.
        self.output.routines[symbol] = self.routine(symbol, header)._replace(attributes="nounwind")
        self.output.exports.add(symbol)

    def require(self, name: str, *entities: str) -> None:
        """Make top-level declarations or definitions available to this function."""
        self.output.entities.setdefault(name, entities)
        self.needs[name] = None

    # LLVM is slow on very wide vectors, so phis and masks are split into narrower segments.

    def join(self, kinds: Sequence[Kind] = ()) -> Join:
        cuts = [(element, segments(self, Reg(element, lanes, ""))) for element, lanes in kinds]
        join = super().join([(e, b - a if a else b) for e, spans in cuts for a, b in spans])
        join.counts = [len(spans) for _, spans in cuts]
        return join

    def _arrive(self, join: Join, regs: Sequence[Reg]) -> str:
        pieces = []
        for reg, count in zip(regs, join.counts, strict=True):
            pieces += [reg] if count == 1 else [part(self, reg, *s) for s in segments(self, reg)]
        return super()._arrive(join, pieces)

    def enter(self, join: Join) -> list[Reg]:
        regs = iter(super().enter(join))
        return [
            next(regs) if count == 1 else concatenate(self, list(islice(regs, count)))
            for count in join.counts
        ]

    def select(self, condition: Reg, yes: Reg, no: Reg) -> Reg:
        return by_segments(self, super().select, condition, yes, no)

    def both(self, left: Reg, right: Reg) -> Reg:
        if left.active and right.active and isinstance(left.lanes, Scalable):
            return prefix(self, left.lanes, self.intrinsic("smin", left.active, right.active))
        return by_segments(self, super().both, left, right)

    def every_lane(self, mask: Reg) -> Reg:
        holds, mask = TRUE, where_live(self, mask, mask.like(1))
        for span in segments(self, mask):
            holds = self.both(
                holds, super().every_lane(part(self, mask, *span) if mask.lanes else mask)
            )
        return holds

    # Operands.

    def rows_of(self, type: Type) -> tuple[int, int]:
        target = self.target
        if not target.keeps_scalable(type) and not (target.has("sme") and is_tile(type)):
            raise Unsupported(f"'{type}' on '{target.name}' unless the vector length is given")
        return rows_of(type, self._is_halved)

    def rows(self, value: Value) -> list[Reg]:
        held = self.values[value]
        if isinstance(held, Buffer):
            raise Unsupported("this op on memrefs")
        return held

    def scalar(self, value: Value) -> Reg:
        return self.rows(value)[0]

    def index(self, value: Value | int) -> Term:
        return value if isinstance(value, int) else as_term(self.scalar(value))

    def indices(self, values: Iterable[Value | int]) -> list[Term]:
        return [self.index(value) for value in values]

    def buffer(self, value: Value) -> Buffer:
        held = self.values[value]
        assert isinstance(held, Buffer)
        return held

    # Values as plain registers, for phis and calls. A memref's type says what it need not carry.

    def kinds(self, types: Iterable[Type]) -> list[Kind]:
        kinds: list[Kind] = []
        for type in types:
            if isinstance(type, BaseMemRefType):
                kinds += [("ptr", 0)] + [(self.index_type, 0)] * sum(self._carried(type))
            else:
                count, lanes = self.rows_of(type)
                kinds += [(element_of(type), lanes)] * count
        return kinds

    def _carried(self, type: BaseMemRefType) -> list[bool]:
        """For the offset, each size, each stride and the rank: whether it is passed."""
        if not isinstance(type, MemRefType):
            return [True] * (2 * self.output.max_rank + 2)
        layout = layout_of(type)
        strides = [0] * type.rank if type.layout is None else layout.strides
        return [field is None for field in (layout.offset, *type.shape, *strides, type.rank)]

    def flatten(self, values: Iterable[Value]) -> list[Reg]:
        regs: list[Reg] = []
        for value in values:
            held = self.values[value]
            if isinstance(held, Buffer):
                assert isinstance(value.type, BaseMemRefType)
                fields = (held.offset, *held.sizes, *held.strides, held.rank)
                carried = zip(fields, self._carried(value.type), strict=True)
                regs += [held.base, *(self.as_reg(field) for field, passed in carried if passed)]
            else:
                regs += held
        return regs

    def bind(self, values: Iterable[Value], regs: Iterable[Reg]) -> None:
        stream = iter(regs)
        for value in values:
            self.values[value] = self.assemble(value.type, stream)

    def assemble(self, type: Type, regs: Iterator[Reg]) -> Held:
        def fill(fields: Iterable[int | None]) -> list[Term]:
            return [next(regs) if field is None else field for field in fields]

        if not isinstance(type, BaseMemRefType):
            return list(islice(regs, rows_of(type)[0]))
        base = next(regs)
        if not isinstance(type, MemRefType):
            padded = [None] * self.output.max_rank
            return Buffer(base, next(regs), fill(padded), fill(padded), next(regs))
        if type.layout is None:
            return self.dense(base, fill(type.shape))
        layout = layout_of(type)
        (offset,) = fill([layout.offset])
        return Buffer(base, offset, fill(type.shape), fill(layout.strides), type.rank)

    def dense(self, base: Reg, sizes: Sequence[Term]) -> Buffer:
        strides: list[Term] = [1] * len(sizes)
        for axis in reversed(range(len(sizes) - 1)):
            strides[axis] = self.multiply(strides[axis + 1], sizes[axis + 1])
        return Buffer(base, 0, sizes, strides, len(sizes))

    def join_for(self, values: Iterable[Value]) -> Join:
        return self.join(self.kinds(value.type for value in values))

    # Failure.

    def check(self, condition: Reg, message: str) -> None:
        """End the run with `message`, at the current op, unless `condition` holds."""
        if condition.known != 1:
            self.leave_unless(condition, self.failure(message))

    def failure(self, message: str) -> Reg:
        """A new status, which stands for `message` at the current op."""
        self.output.failures.append(Failure(message, self.location))
        return constant("i32", 0, len(self.output.failures))

    def leave_if_failed(self, status: Reg) -> None:
        self.leave_unless(self.compare("eq", status, 0), status)

    def leave_unless(self, condition: Reg, status: Reg) -> None:
        self._failed = self._failed or self.join([("i32", 0)])
        self.go_on_if(self.intrinsic("expect", condition, "i1 true"), self._failed, [status])

    def return_status(self, status: Reg = SUCCESS) -> None:
        """End a function that returns only a status."""
        self.do(f"ret {status}")
        if failure := self.enter_failure():
            self.do(f"ret {failure}")

    def enter_failure(self) -> Reg | None:
        """Start the block that failures lead to, if there are any, and give their status."""
        return self.enter(self._failed)[0] if self._failed else None
