"""What code generation produces: LLVM functions as text, and what a loader has to know of them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...errors import Location
from ...ir import MemRefType, Operation, Type
from ...targets import Target
from ..lowered import StateLayout

RELEASE_ALL = "insitu.release_all"
HOST_CALL = "insitu_host_call"  # i32 (index site, ptr data)

# The result of a function that C calls. RV64 has the callee extend it to the whole register.
STATUS = "signext i32"

# The first words of the frame that an entry point takes. Every function gets the frame as `%run`.
STACK_WORD = 0  # The lowest address of the stack that may be used, or 0 if that is not known.
STACK_BYTES_WORD = 1  # The most bytes of it that may be used.
HEAP_WORD = 2  # The first live heap block.
HEADER_WORDS = 3
WEIGHTS_WORD = -1  # The address of the file of weights, in code that keeps them apart.
WEIGHTS_HEADER_BYTES = 64
CHECKED_WEIGHTS = "insitu.checked_weights"  # A global: the address of the last file that was whole.

STREAMING_INTERFACE = '"aarch64_pstate_sm_enabled"'  # An attribute that callers have to see.
SME_SUPPORT = "sme support"  # The entity with the routines that LLVM calls to change modes.

# The last attributes of every function. The group is that of `as_module`.
COMMON_ATTRIBUTES = "#0"
# Those of the math functions, which are inlined unless code is compiled to be small.
MATH_ATTRIBUTES = "#1"


def as_module(
    target: Target, parts: Iterable[str], attributes: str = "nounwind", inlines_math: bool = True
) -> str:
    """An LLVM module of declarations and definitions, whose functions all have `attributes`."""
    # Unwind tables let debuggers and profilers get through a frame. Flash is too dear for them.
    attributes += " uwtable" * (not target.is_bare_metal)
    triple, group = f'target triple = "{target.triple}"', f"attributes #0 = {{ {attributes} }}"
    math = f"attributes #1 = {{ {'alwaysinline' if inlines_math else f'noinline {attributes}'} }}"
    return "\n\n".join([triple, *parts, math, group]) + "\n"


def frame_header(stack_floor: int, stack_bytes: int) -> list[int]:
    words = [0] * HEADER_WORDS
    words[STACK_WORD], words[STACK_BYTES_WORD] = stack_floor, stack_bytes
    return words


def record_words(rank: int) -> int:
    return 3 + 2 * rank


def memref_words(type: Type, max_rank: int) -> int:
    """Of the record that `write_out` leaves."""
    return record_words(type.rank if isinstance(type, MemRefType) else max_rank)


class Routine(NamedTuple):
    """One LLVM function. `work` estimates the instructions that one run spends in it."""

    symbol: str
    header: str  # Result, name and parameters.
    attributes: str
    body: str
    body_in_short_blocks: str | None  # Where that differs, for compiling it unoptimized.
    needs: tuple[str, ...]  # The entities and the other routines that it names.
    size: int  # In lines.
    longest_block: int  # In machine instructions, roughly.
    widest_row: int  # In machine registers, roughly.
    work: float
    frame_bytes: int  # An estimate.
    checks_stack: bool
    location: Location | None = None  # Where its code starts in the program.
    checks_at_start: bool = False  # Whether there is room on the stack for its callees.
    is_streaming: bool = False  # Whether it is called in SME's streaming mode.


class Data(NamedTuple):
    """A global that the loader provides: `content`, repeated to fill `size` bytes."""

    content: bytes | memoryview
    size: int
    alignment: int
    is_constant: bool
    location: Location | None = None

    def filled(self) -> bytes | memoryview:
        """All of its bytes. Weights are not copied."""
        count = self.size // len(self.content)
        return self.content if count == 1 else bytes(self.content) * count


class EntryPoint(NamedTuple):
    """`i32 symbol(ptr frame)`, which a loader calls to run one entry."""

    symbol: str
    pointers: dict[int, int]  # The words that are addresses, each with the bytes up to its data.


class Failure(NamedTuple):
    message: str
    location: Location | None


@dataclass
class Generated:
    target: Target
    max_rank: int  # Of the unranked memrefs.
    routines: dict[str, Routine] = field(default_factory=dict)
    # Declarations and helper functions, which are repeated in each LLVM module that needs them.
    entities: dict[str, Sequence[str]] = field(default_factory=dict)
    data: dict[str, Data] = field(default_factory=dict)
    # If constants go in a file of their own, and not in `data`: each with its offset there.
    apart: dict[str, tuple[int, Data]] | None = None
    first_equal: dict[str, str] = field(default_factory=dict)  # Globals by name that share bytes.
    failures: list[Failure] = field(default_factory=list)  # Status n is entry n - 1.
    host_calls: list[Operation] = field(default_factory=list)  # By site.
    entry_points: list[EntryPoint] = field(default_factory=list)  # One for each entry.
    allowed_externs: Collection[str] = ()  # The C functions that the user has named.
    externs: dict[str, Location | None] = field(default_factory=dict)  # Those that are called.
    exports: set[str] = field(default_factory=set)
    aliases: dict[str, str] = field(default_factory=dict)  # A second name for some of the exports.
    # The routines that the pool runs, each with the threads that its trips and its arena allow.
    tasks: dict[str, int] = field(default_factory=dict)
    # The intrinsic and the factors' element of each, since some QEMUs get some of them wrong.
    outer_products: set[tuple[str, str]] = field(default_factory=set)
    # The most stack that is taken between two checks. None if entries need not check at all.
    stack_reserve: int | None = None
    state: StateLayout = field(default_factory=StateLayout)
    alignment: int = 64  # That the arena and the state need.

    @property
    def writes_globals(self) -> bool:
        """Those of the program, for which calls have to take turns."""
        return not all(data.is_constant or s == CHECKED_WEIGHTS for s, data in self.data.items())

    def text(self, routines: Iterable[Routine] | None = None) -> str:
        """An LLVM module of all routines, or of some, which then links with those of the others."""
        return as_module(self.target, self.parts(routines))

    def parts(self, routines: Iterable[Routine] | None = None) -> Iterable[str]:
        whole = routines is None
        defined = {r.symbol: r for r in (self.routines.values() if routines is None else routines)}
        parts: dict[str, None] = {}
        for name in dict.fromkeys(need for r in defined.values() for need in r.needs):
            if name in self.entities:
                parts.update(dict.fromkeys(self.entities[name]))
            elif name not in defined:
                other = self.routines[name]
                mode = f" {STREAMING_INTERFACE}" * other.is_streaming
                parts[f"declare {other.header} nounwind{mode}"] = None
                parts.update(dict.fromkeys(self.entities[SME_SUPPORT] if mode else ()))
        for routine in defined.values():
            linkage = "internal " if whole and routine.symbol not in self.exports else ""
            head = f"{linkage}{routine.header} {routine.attributes} {COMMON_ATTRIBUTES}"
            parts[f"define {head} {{\n{routine.body}\n}}"] = None
            if alias := self.aliases.get(routine.symbol):
                parts[f"@{alias} = alias void (), ptr @{routine.symbol}"] = None
        return parts
