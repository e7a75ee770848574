"""Stack memory. Running out of it is an error status, not a crash."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ..ir import TERMINATOR, BaseMemRefType, Operation
from .function import RUN, Function
from .output import STACK_WORD
from .values import Reg, Term, as_reg

_LARGEST_IN_FRAME = 16 << 10
_FREEING_OPS = ("scf.for", "memref.alloca_scope")


def _stack_pointer(fn: Function) -> Reg:
    return fn.cast("ptrtoint", fn.call("ptr", 0, "llvm.stacksave"), "i64")


def set_stack_limit(fn: Function) -> None:
    word = fn.advance(RUN, STACK_WORD, 8)
    limit = fn.binary("sub", _stack_pointer(fn), fn.emit("i64", 0, f"load i64, {word}"))
    fn.do(f"store {limit}, {word}")


def check_stack(fn: Function, size: Term, message: str) -> None:
    limit = fn.emit("i64", 0, f"load i64, {fn.advance(RUN, STACK_WORD, 8)}")
    fn.check(fn.test("sgt", fn.binary("sub", _stack_pointer(fn), limit), size), message)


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
    is_freed = scope.name in _FREEING_OPS or (scope.name == "func.func" and op.parent is scope.body)
    if not is_freed and _outlives_its_block(op):
        return _grow(fn, size, alignment)
    if isinstance(size, int) and size <= _LARGEST_IN_FRAME:
        return fn.stack_slot(size, alignment)
    if is_freed or any(outer.name in _FREEING_OPS for outer in op.ancestors()):
        return _grow(fn, size, alignment)
    return _reuse_or_grow(fn, size, alignment)


def _grow(fn: Function, size: Term, alignment: int) -> Reg:
    check_stack(fn, size, "the buffer is too large for the stack")
    fn.stack_grew = True
    return fn.emit("ptr", 0, f"alloca i8, {as_reg(size)}, align {alignment}")


def _reuse_or_grow(fn: Function, size: Term, alignment: int) -> Reg:
    """In a loop that frees nothing: keep the last block, and double it when it is too small."""
    block, capacity = fn.stack_slot(8), fn.stack_slot(8)
    with fn.writing(fn.prologue):
        fn.do(f"store i64 -1, {capacity}")
    old = fn.emit("i64", 0, f"load i64, {capacity}")

    def grow() -> list[Reg]:
        new = fn.intrinsic("smax", as_reg(size), fn.binary("shl", old, 1))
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
