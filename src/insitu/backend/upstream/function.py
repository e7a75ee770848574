"""A function that runs without insitu's runtime. It has no call frame and returns no status.

A failed check prints its message and aborts, heap blocks come straight from the C library, and a
memref also carries the pointer that frees it, since that need not be where its data start.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ...dialects.llvm import POINTER
from ...ir import VIEW, BaseMemRefType, Operation, Type, Value
from ..codegen import RULES, heap, stack
from ..codegen.constants import definition_of
from ..codegen.emitter import NULL, Kind
from ..codegen.function import Function, Rule
from ..codegen.output import Data, Generated
from ..codegen.values import Buffer, Held, Reg, Term, Unsupported

_OWN_RULES: dict[str, Rule] = {}
OwnRule = Callable[["UpstreamFunction", Operation], Held | None]


def rule(*names: str) -> Callable[[OwnRule], OwnRule]:
    """A rule that takes the place of the code generator's."""

    def register(function: OwnRule) -> OwnRule:
        _OWN_RULES.update(dict.fromkeys(names, function))  # type: ignore[arg-type]
        return function

    return register


class Prototype(NamedTuple):
    """LLVM's types of a function. The last parameter may be `...`."""

    result: str
    parameters: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.result} ({', '.join(self.parameters)})"

    def declaration(self, name: str) -> str:
        return f"declare {self.result} {spell_symbol(name)}({', '.join(self.parameters)})"


def spell_symbol(name: str) -> str:
    if name.isascii() and name.isidentifier():
        return f"@{name}"
    return '@"\\' + name.encode(errors="surrogateescape").hex("\\") + '"'


class UpstreamFunction(Function):
    """`prototypes` has the module's symbols, with None for those that cannot be called."""

    rules: Mapping[str, Rule] = ChainMap(_OWN_RULES, RULES)

    def __init__(
        self, output: Generated, prototypes: dict[str, Prototype | None], bare_pointers: bool
    ) -> None:
        super().__init__(output, strict_fp=True)
        self.prototypes = prototypes
        self.bare_pointers = bare_pointers
        self.allocations: dict[Reg, Reg] = {}  # By the base of a buffer, where the two differ.

    def allocation_of(self, base: Reg) -> Reg:
        return self.allocations.get(base, base)

    def translate(self, op: Operation) -> None:
        super().translate(op)
        if op.has(VIEW) or op.name == "vector.type_cast":  # A view may have a base of its own.
            source, view = self.buffer(op.operands[0]), self.buffer(op.results[0])
            self.allocations[view.base] = self.allocation_of(source.base)

    def kinds(self, types: Iterable[Type]) -> list[Kind]:
        kinds: list[Kind] = []
        for type in types:
            kinds += [] if type is POINTER else super().kinds([type])
            kinds += [("ptr", 0)] * (type is POINTER or isinstance(type, BaseMemRefType))
        return kinds

    def flatten(self, values: Iterable[Value]) -> list[Reg]:
        regs: list[Reg] = []
        for value in values:
            regs += super().flatten([value])
            if isinstance(held := self.values[value], Buffer):
                regs.append(self.allocation_of(held.base))
        return regs

    def assemble(self, type: Type, regs: Iterator[Reg]) -> Held:
        held = super().assemble(type, regs)
        if isinstance(held, Buffer):
            self.allocations[held.base] = next(regs)
        return held

    def require(self, name: str, *entities: str) -> None:
        """The program's own declaration of a library's function takes the place of ours."""
        if name not in self.prototypes:
            super().require(name, *entities)
        elif not (own := self.prototypes[name]) or own.declaration(name) not in "".join(entities):
            raise Unsupported(f"a call of the library's @{name}, since the module has another")

    def invoke(self, callee: str, prototype: Prototype, arguments: Sequence[Reg]) -> list[Reg]:
        text = f"call {prototype} {callee}({', '.join(map(str, arguments))})"
        if prototype.result != "void":
            return [self.emit(prototype.result, 0, text)]
        self.do(text)
        return []

    def call_library(self, result: str, name: str, *arguments: Reg) -> list[Reg]:
        """A function of C or of MLIR's runner."""
        prototype = Prototype(result, tuple(argument.type for argument in arguments))
        self.require(name, prototype.declaration(name))
        return self.invoke(spell_symbol(name), prototype, arguments)

    def string(self, text: str) -> Reg:
        content = text.encode(errors="surrogateescape") + b"\0"
        key = f'"{content.hex()}'  # No symbol starts so.
        if key not in self.output.entities:
            symbol = f"insitu.string.{len(self.output.entities)}"
            self.require(key, definition_of(symbol, Data(content, len(content), 1, True)))
        return Reg("ptr", 0, self.output.entities[key][0].partition(" ")[0])

    def check(self, condition: Reg, message: str) -> None:
        if condition.known != 1:
            self._failed = self._failed or self.join([("ptr", 0)])
            self.go_on_if(condition, self._failed, [self.string(message)])

    def finish(self, header: str) -> str:
        if message := self.enter_failure():
            self.call_library("i32", "puts", message)
            self.call_library("i32", "fflush", NULL)
            self.call_library("void", "abort")
            self.do("unreachable")
        return self.definition(header)


@heap.allocate.register(UpstreamFunction)
def _allocate(fn: UpstreamFunction, size: Term, alignment: int) -> Reg:
    alignment = max(alignment, fn.output.alignment)
    # C wants a multiple of the alignment, and may answer a size of 0 with null.
    padded = fn.binary("add", fn.intrinsic("umax", fn.as_reg(size), fn.as_reg(1)), alignment - 1)
    whole = fn.binary("and", padded, -alignment)
    (data,) = fn.call_library("ptr", "aligned_alloc", fn.as_reg(alignment), whole)
    fn.check(fn.compare("ne", data, NULL), "out of memory")
    return data


@heap.release.register(UpstreamFunction)
def _release(fn: UpstreamFunction, data: Reg) -> None:
    fn.call_library("void", "free", fn.allocation_of(data))


@stack.check_stack.register(UpstreamFunction)
def _check_stack(fn: UpstreamFunction, size: Term, message: str, alignment: int = 0) -> None:
    """Nobody tells such a function where its stack ends."""
