"""Stack memory. Running out of it is an error status, not a crash.

A function's prologue uses its stack frame before the function can check for room. So each check
demands a reserve: the most that stack frames can take until the next check. Checks are at entry
points, in recursive functions, now and then along a long chain of calls, and at dynamic allocas.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import singledispatch
from graphlib import TopologicalSorter

from ...analysis.calls import CallGraph, is_recursive, strongly_connected
from ...ir import FOR_LOOP, ISOLATED, STACK_SCOPE, TERMINATOR, BaseMemRefType, Operation
from .function import RUN, Function
from .heap import ALLOCATE, RELEASE
from .output import STACK_BYTES_WORD, STACK_WORD, Generated
from .pool import WORKER_STACK_BYTES
from .values import Reg, Term

CALLS_TOO_DEEP = "the calls are too deep for the stack"

_LONGEST_UNCHECKED_CHAIN = 32  # Of calls. Errors in the estimates of their frames add up.
_LARGEST_IN_FRAME = 16 << 10
_LARGEST_UNCHECKED = 8 << 10  # Any C function may take as much from its caller's thread.
_SAVED_BYTES = 128  # In each frame: the return address, and saved registers.


def _stack_pointer(fn: Function) -> Reg:
    return fn.cast("ptrtoint", fn.call("ptr", 0, "llvm.stacksave"), fn.index_type)


def checks_at_start(graph: CallGraph, addressed: Collection[Operation]) -> dict[Operation, str]:
    """The functions that start with a check of the stack, and its message.

    Every cycle of references has one, since those whose address is taken are among them.
    """
    messages: dict[Operation, str] = {}
    chains: dict[Operation, int] = {}  # How many calls may follow each other without a check.
    for group in strongly_connected(graph):
        if is_recursive(group, graph):
            messages.update(dict.fromkeys(group, "the recursion is too deep for the stack"))
            continue
        (function,) = group
        length = 1 + max((chains.get(callee, 0) for callee in graph[function]), default=0)
        if length > _LONGEST_UNCHECKED_CHAIN or function in addressed:
            messages[function] = CALLS_TOO_DEEP
        else:
            chains[function] = length
    return messages


def plan_stack(output: Generated) -> set[str]:
    """Once all routines are there: find the reserve. Returns those that need the caller's thread:
    a run has one list of heap blocks, and its stack limit is an address on that thread's stack."""
    routines = output.routines
    callees = {
        symbol: [] if routine.checks_at_start else [n for n in routine.needs if n in routines]
        for symbol, routine in routines.items()
    }
    depths: dict[str, int] = {}
    checking: set[str] = set()  # Themselves, or in a callee.
    on_heap = {ALLOCATE, RELEASE}  # And the routines that reach those.
    for symbol in TopologicalSorter(callees).static_order():
        below = max((depths[callee] for callee in callees[symbol]), default=0)
        depths[symbol] = routines[symbol].frame_bytes + _SAVED_BYTES + below
        if routines[symbol].checks_stack or not checking.isdisjoint(callees[symbol]):
            checking.add(symbol)
        if not on_heap.isdisjoint(routines[symbol].needs):
            on_heap.add(symbol)
    if (deepest := max(depths.values(), default=0)) > _LARGEST_UNCHECKED or checking:
        output.stack_reserve = deepest
    return checking | on_heap | {name for name in depths if depths[name] > WORKER_STACK_BYTES // 2}


def set_stack_limit(fn: Function, reserve: int) -> None:
    # Addresses are unsigned: a stack may lie near either end of a small address space.
    allowed = fn.intrinsic("usub.sat", _stack_pointer(fn), fn.load_word(RUN, STACK_BYTES_WORD))
    lowest = fn.intrinsic("umax", allowed, fn.load_word(RUN, STACK_WORD))
    fn.store_words(RUN, [fn.binary("add", lowest, reserve)], STACK_WORD)


@singledispatch
def check_stack(fn: Function, size: Term, message: str, alignment: int = 0) -> None:
    fn.checks_stack = True
    free = fn.binary("sub", _stack_pointer(fn), fn.load_word(RUN, STACK_WORD))
    fn.check(fn.test("sgt", fn.subtract(free, alignment), size), message)


@contextmanager
def scoped_stack(fn: Function) -> Iterator[None]:
    """Give back what the code inside takes from the stack."""
    start, outer, fn.stack_grew = fn.reserve(), fn.stack_grew, False
    yield
    if fn.stack_grew:
        with fn.writing(start):
            saved = fn.call("ptr", 0, "llvm.stacksave")
        fn.do(f"call void @llvm.stackrestore({saved})")
    fn.stack_grew = outer


def allocate_on_stack(fn: Function, op: Operation, size: Term, alignment: int) -> Reg:
    """All runs of one `memref.alloca` share their bytes, unless two can be alive together."""
    scope = op.parent_op
    assert scope is not None
    is_freed = _restores_stack(scope) or (scope.has(ISOLATED) and op.parent is scope.body)
    if not is_freed and _outlives_its_block(op):
        return _grow(fn, size, alignment)
    if isinstance(size, int) and size <= _LARGEST_IN_FRAME:
        return fn.stack_slot(size, alignment)
    if is_freed or any(map(_restores_stack, op.ancestors())):
        return _grow(fn, size, alignment)
    return _reuse_or_grow(fn, size, alignment)


def _restores_stack(op: Operation) -> bool:
    """Whether its rule translates its body inside `scoped_stack`."""
    return op.has(FOR_LOOP) or (op.has(STACK_SCOPE) and not op.has(ISOLATED))


def _grow(fn: Function, size: Term, alignment: int) -> Reg:
    check_stack(fn, size, "the buffer is too large for the stack", alignment)
    fn.stack_grew = True
    return fn.emit("ptr", 0, f"alloca i8, {fn.as_reg(size)}, align {alignment}")


def _reuse_or_grow(fn: Function, size: Term, alignment: int) -> Reg:
    """In a loop that frees nothing: keep the last block, and double it when it is too small."""
    block, capacity = fn.stack_slot(8), fn.stack_slot(8)
    with fn.writing(fn.prologue):
        fn.store_words(capacity, [-1])
    old = fn.load_word(capacity)

    def grow() -> list[Reg]:
        new = fn.intrinsic("smax", fn.as_reg(size), fn.binary("shl", old, 1))
        fn.do(f"store {_grow(fn, new, alignment)}, {block}")
        fn.do(f"store {new}, {capacity}")
        return []

    fn.choose(fn.test("sgt", size, old), grow, list)
    return fn.emit("ptr", 0, f"load ptr, {block}")


def _outlives_its_block(op: Operation) -> bool:
    pending, seen = [op.result], {op}
    while pending:
        for user in pending.pop().users():
            if user.has(TERMINATOR):
                return True
            if user not in seen:
                seen.add(user)
                pending += [r for r in user.results if isinstance(r.type, BaseMemRefType)]
    return False
