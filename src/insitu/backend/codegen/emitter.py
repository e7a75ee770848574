"""Writing the instructions and blocks of one LLVM function as text."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ... import limits
from ...errors import CompileError, Location
from ...targets import Target
from .output import COMMON_ATTRIBUTES
from .values import Reg, Term, as_term, constant, spell_type

Kind = tuple[str, int]  # An element and its lanes.
Slot = list[str]  # Lines whose place is reserved, and that may be written later.

TRUE, FALSE = constant("i1", 0, 1), constant("i1", 0, 0)
SUCCESS = constant("i32", 0, 0)  # The status of a call that has not failed.
NULL = Reg("ptr", 0, "null")


class Join:
    """A block that takes registers from its predecessors."""

    def __init__(self, label: str, regs: list[Reg]) -> None:
        self.label = label
        self.regs = regs
        self.counts: list[int] = []  # How many of the registers each value takes.
        self.incoming: list[tuple[str, list[str]]] = []

    def phis(self, last_parts: Mapping[str, str]) -> Iterator[str]:
        """`last_parts` has, for each block that was cut, the label of its last part."""
        for position, reg in enumerate(self.regs):
            edges = (
                f"[{names[position]}, %{last_parts.get(label, label)}]"
                for label, names in self.incoming
            )
            yield f"  {reg.name} = phi {reg.type} {', '.join(edges)}"


class _Block(NamedTuple):
    label: str
    join: Join | None  # If it starts with phis.
    slots: list[Slot]


class Emitter:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.vector_bits = target.vector_bits
        # An index, a pointer, and a word of a frame or a record all have one width.
        self.index_bits = target.pointer_bits
        self.index_type = f"i{self.index_bits}"
        self.word_bytes = self.index_bits // 8
        self.stack_alignment = min(16, target.alignment)  # More would take a frame pointer.
        self._count = 0
        self.location: Location | None = None  # Of the op that is being translated.
        self.longest_block = 0  # In machine instructions, roughly.
        self.widest_row = 0  # In machine registers, roughly.
        self.frame_bytes = 0  # Of stack, but for what LLVM spills from a few registers.
        self._block_length = 0
        self.prologue: Slot = []  # For the allocas, which have to stay in the first block.
        self._lines: Slot = []
        self._blocks = [_Block("entry", None, [self._lines])]

    def lines(self, longest: int = sys.maxsize) -> list[str]:
        """The body. A block of over `longest` instructions becomes a chain of shorter ones."""
        bodies = [[line for slot in block.slots for line in slot] for block in self._blocks]
        last_parts = {
            block.label: f"{block.label}.{(len(body) - 1) // longest}"
            for block, body in zip(self._blocks, bodies)
            if len(body) > longest
        }
        lines = []
        for block, body in zip(self._blocks, bodies):
            lines.append(f"{block.label}:")
            lines += self.prologue if block is self._blocks[0] else ()
            lines += block.join.phis(last_parts) if block.join else ()
            lines += body[:longest]
            for number, start in enumerate(range(longest, len(body), longest), 1):
                part = f"{block.label}.{number}"
                lines += [f"  br label %{part}", f"{part}:", *body[start : start + longest]]
        return lines

    def definition(self, head: str) -> str:
        """The finished function. `head` has its linkage, type, name and attributes."""
        return "\n".join([f"define {head} {COMMON_ATTRIBUTES} {{", *self.lines(), "}"])

    def native_lanes(self, reg: Reg) -> int:
        return max(self.vector_bits // max(reg.bits, 8), 1)

    # Instructions.

    def fresh(self, element: str, lanes: int = 0) -> Reg:
        self._count += 1
        return Reg(element, lanes, f"%v{self._count}")

    def do(self, text: str) -> None:
        self._lines.append(f"  {text}")

    def emit(self, element: str, lanes: int, text: str) -> Reg:
        reg = self.fresh(element, lanes)
        self._lines.append(f"  {reg.name} = {text}")
        bits = 64 if element in ("i64", "double", "ptr") else 32
        self.widest_row = max(self.widest_row, lanes * bits // self.vector_bits)
        self._block_length += max(lanes * 32 // self.vector_bits, 1)
        if self._block_length > self.longest_block:
            self.longest_block = self._block_length
            if self.longest_block > limits.BLOCK_INSTRUCTIONS:
                message = f"the code here has over {limits.BLOCK_INSTRUCTIONS} instructions"
                raise CompileError(f"{message} in a row; use smaller vectors", self.location)
        return reg

    def reserve(self) -> Slot:
        slot: Slot = []
        self._lines = []
        self._blocks[-1].slots.extend([slot, self._lines])
        return slot

    @contextmanager
    def writing(self, slot: Slot) -> Iterator[None]:
        """Add straight-line code to a slot."""
        outer, self._lines = self._lines, slot
        yield
        self._lines = outer

    def deferred(self, slot: Slot, element: str, lanes: int, make: Callable[[], Reg]) -> Reg:
        def name() -> str:
            with self.writing(slot):
                return make().name

        return Reg(element, lanes, name)

    def binary(self, opcode: str, left: Reg, right: Reg | int) -> Reg:
        other = left.like(right) if isinstance(right, int) else right
        return self.emit(left.element, left.lanes, f"{opcode} {left}, {other.name}")

    def compare(self, predicate: str, left: Reg, right: Reg | float) -> Reg:
        other = right if isinstance(right, Reg) else left.like(right)
        opcode = "fcmp" if left.is_float else "icmp"
        return self.emit("i1", left.lanes, f"{opcode} {predicate} {left}, {other.name}")

    def select(self, condition: Reg, yes: Reg, no: Reg) -> Reg:
        if condition.known is not None:
            return yes if condition.known else no
        return self.emit(yes.element, yes.lanes, f"select {condition}, {yes}, {no}")

    def cast(self, opcode: str, reg: Reg, element: str) -> Reg:
        if reg.element == element:
            return reg
        return self.emit(element, reg.lanes, f"{opcode} {reg} to {spell_type(element, reg.lanes)}")

    def resize(self, reg: Reg, bits: int, signed: bool) -> Reg:
        opcode = "trunc" if bits < reg.bits else "sext" if signed else "zext"
        return self.cast(opcode, reg, f"i{bits}")

    def freeze(self, reg: Reg) -> Reg:
        """Turn poison into an arbitrary value, since a branch on poison is undefined behaviour."""
        return self.emit(reg.element, reg.lanes, f"freeze {reg}")

    def to_bits(self, reg: Reg) -> Reg:
        return self.cast("bitcast", reg, f"i{reg.bits}")

    def call(self, element: str, lanes: int, symbol: str, *arguments: object) -> Reg:
        listed = ", ".join(map(str, arguments))
        return self.emit(element, lanes, f"call {spell_type(element, lanes)} @{symbol}({listed})")

    def intrinsic(self, name: str, first: Reg, *others: object) -> Reg:
        """One that returns the type of its first operand. LLVM's parser declares it."""
        return self.call(first.element, first.lanes, f"llvm.{name}", first, *others)

    def both(self, left: Reg, right: Reg) -> Reg:
        for known, other in ((left, right), (right, left)):
            if known.known is not None:
                return other if known.known else known
        return self.binary("and", left, right)

    def every_lane(self, mask: Reg) -> Reg:
        return self.call("i1", 0, "llvm.vector.reduce.and", mask) if mask.lanes else mask

    def stack_slot(self, size: int, alignment: int | None = None) -> Reg:
        alignment = alignment or self.stack_alignment
        self.frame_bytes += size + alignment
        with self.writing(self.prologue):
            return self.emit("ptr", 0, f"alloca [{size} x i8], align {alignment}")

    # Indices, folded as far as they are known.

    def as_reg(self, term: Term) -> Reg:
        return constant(self.index_type, 0, term) if isinstance(term, int) else term

    def add(self, left: Term, right: Term) -> Term:
        if isinstance(left, int):
            if isinstance(right, int):
                return left + right
            left, right = right, left
        return left if right == 0 else self.binary("add nsw", left, right)

    def subtract(self, left: Term, right: Term) -> Term:
        if isinstance(right, int):
            return self.add(left, -right)
        return self.binary("sub nsw", self.as_reg(left), right)

    def multiply(self, left: Term, right: Term) -> Term:
        if isinstance(left, int):
            if isinstance(right, int):
                return left * right
            left, right = right, left
        return 0 if right == 0 else left if right == 1 else self.binary("mul nsw", left, right)

    def product(self, terms: Sequence[Term]) -> Term:
        total: Term = 1
        for term in terms:
            total = self.multiply(total, term)
        return total

    def test(self, predicate: str, left: Term, right: Term) -> Reg:
        if isinstance(left, int) and isinstance(right, int):
            holds = getattr(operator, predicate.removeprefix("s"))  # `slt` is Python's `lt`.
            return TRUE if holds(left, right) else FALSE
        if left is right:
            return self.test(predicate, 0, 0)
        return self.compare(predicate, self.as_reg(left), right)

    def pick(self, condition: Reg, yes: Term, no: Term) -> Term:
        if yes == no:
            return yes
        return as_term(self.select(condition, self.as_reg(yes), self.as_reg(no)))

    def advance(self, pointer: Reg, count: Term, size: int, inbounds: bool = True) -> Reg:
        """`pointer` moved by `count` elements of `size` bytes. A vector of counts gives one."""
        if count == 0:
            return pointer
        step, flag = self.as_reg(count), " inbounds" if inbounds else ""
        text = f"getelementptr{flag} [{size} x i8], {pointer}, {step}"
        return self.emit("ptr", step.lanes or pointer.lanes, text)

    # Arrays of words.

    def word_address(self, pointer: Reg, position: Term) -> Reg:
        return self.advance(pointer, position, self.word_bytes)

    def load_word(self, pointer: Reg, position: int = 0, element: str | None = None) -> Reg:
        """An index, unless `element` is "ptr"."""
        element = element or self.index_type
        return self.emit(element, 0, f"load {element}, {self.word_address(pointer, position)}")

    def store_words(self, pointer: Reg, words: Sequence[Term], first: int = 0) -> None:
        for position, word in enumerate(words, first):
            self.do(f"store {self.as_reg(word)}, {self.word_address(pointer, position)}")

    # Blocks.

    def join(self, kinds: Sequence[Kind] = ()) -> Join:
        self._count += 1
        return Join(f"b{self._count}", [self.fresh(*kind) for kind in kinds])

    def _arrive(self, join: Join, regs: Sequence[Reg]) -> str:
        join.incoming.append((self._blocks[-1].label, [reg.name for reg in regs]))
        return f"label %{join.label}"

    def jump(self, join: Join, regs: Sequence[Reg] = ()) -> None:
        self.do(f"br {self._arrive(join, regs)}")

    def branch(
        self,
        condition: Reg,
        yes: Join,
        no: Join,
        yes_regs: Sequence[Reg] = (),
        no_regs: Sequence[Reg] = (),
    ) -> None:
        self.do(f"br {condition}, {self._arrive(yes, yes_regs)}, {self._arrive(no, no_regs)}")

    def enter(self, join: Join) -> list[Reg]:
        self._lines, self._block_length = [], 0
        self._blocks.append(_Block(join.label, join if join.incoming else None, [self._lines]))
        if not join.incoming:  # Nothing leads here, and a phi needs an edge.
            return [Reg(reg.element, reg.lanes, "poison") for reg in join.regs]
        return join.regs

    def choose(
        self, condition: Reg, yes: Callable[[], list[Reg]], no: Callable[[], list[Reg]]
    ) -> list[Reg]:
        """The registers that one of two pieces of code gives."""
        if condition.known is not None:
            return yes() if condition.known else no()
        first, second = self.join(), self.join()
        self.branch(condition, first, second)
        self.enter(first)
        regs = yes()
        end = self.join([reg.kind for reg in regs])
        self.jump(end, regs)
        self.enter(second)
        self.jump(end, no())
        return self.enter(end)

    def go_on_if(self, condition: Reg, otherwise: Join, regs: Sequence[Reg] = ()) -> None:
        onward = self.join()
        self.branch(condition, onward, otherwise, (), regs)
        self.enter(onward)

    @contextmanager
    def only_if(self, condition: Reg) -> Iterator[None]:
        after = self.join()
        self.go_on_if(condition, after)
        yield
        self.jump(after)
        self.enter(after)

    @contextmanager
    def counting(self, count: Term) -> Iterator[Term]:
        """A loop over `range(count)`."""
        if count == 1:
            yield 0
            return
        body, end = self.join([(self.index_type, 0)]), self.join()
        self.branch(self.test("sgt", count, 0), body, end, [self.as_reg(0)])
        (index,) = self.enter(body)
        yield index
        following = self.binary("add nuw nsw", index, 1)
        self.branch(self.test("slt", following, count), body, end, [following])
        self.enter(end)
