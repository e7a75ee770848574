"""Heap memory, from `malloc`.

The live blocks of a run form a list that starts in its frame, so that a run that fails, or that
returns buffers, leaks nothing. Four words lie before each block's data: the next block, the
link that points to this one, what `malloc` returned, and a mark.
"""

from __future__ import annotations

from .function import RUN, Function
from .output import HEAP_WORD, RELEASE_ALL, Routine
from .values import Reg, Term, as_reg

ALLOCATE, RELEASE = "insitu.allocate", "insitu.release"
_MARK = 0x75746973_6E692E68

_ALLOCATE = f"""define internal ptr @{ALLOCATE}(ptr %run, i64 %size, i64 %alignment) \
noinline nounwind {{
  %slack = add i64 %alignment, 32
  %total = add i64 %size, %slack
  %raw = call ptr @malloc(i64 %total)
  %failed = icmp eq ptr %raw, null
  br i1 %failed, label %none, label %link
none:
  ret ptr null
link:
  %last = getelementptr i8, ptr %raw, i64 %slack
  %mask = sub i64 0, %alignment
  %data = call ptr @llvm.ptrmask(ptr %last, i64 %mask)
  %block = getelementptr i8, ptr %data, i64 -32
  %head = getelementptr ptr, ptr %run, i64 {HEAP_WORD}
  %next = load ptr, ptr %head
  %a = insertvalue {{ptr, ptr, ptr, i64}} poison, ptr %next, 0
  %b = insertvalue {{ptr, ptr, ptr, i64}} %a, ptr %head, 1
  %c = insertvalue {{ptr, ptr, ptr, i64}} %b, ptr %raw, 2
  %d = insertvalue {{ptr, ptr, ptr, i64}} %c, i64 {_MARK}, 3
  store {{ptr, ptr, ptr, i64}} %d, ptr %block
  store ptr %block, ptr %head
  %alone = icmp eq ptr %next, null
  br i1 %alone, label %done, label %relink
relink:
  %back = getelementptr ptr, ptr %next, i64 1
  store ptr %block, ptr %back
  br label %done
done:
  ret ptr %data
}}"""

_RELEASE = f"""define internal i1 @{RELEASE}(ptr %data) noinline nounwind {{
  %marked = getelementptr i8, ptr %data, i64 -8
  %mark = load volatile i64, ptr %marked, align 1
  %ours = icmp eq i64 %mark, {_MARK}
  br i1 %ours, label %unlink, label %foreign
foreign:
  ret i1 false
unlink:
  store volatile i64 0, ptr %marked
  %block = getelementptr i8, ptr %data, i64 -32
  %header = load {{ptr, ptr, ptr}}, ptr %block
  %next = extractvalue {{ptr, ptr, ptr}} %header, 0
  %link = extractvalue {{ptr, ptr, ptr}} %header, 1
  %raw = extractvalue {{ptr, ptr, ptr}} %header, 2
  store ptr %next, ptr %link
  %alone = icmp eq ptr %next, null
  br i1 %alone, label %done, label %relink
relink:
  %back = getelementptr ptr, ptr %next, i64 1
  store ptr %link, ptr %back
  br label %done
done:
  call void @free(ptr %raw)
  ret i1 true
}}"""


def allocate(fn: Function, size: Term, alignment: int) -> Reg:
    fn.require(ALLOCATE, "declare ptr @malloc(i64) nounwind", _ALLOCATE)
    data = fn.call("ptr", 0, ALLOCATE, RUN, as_reg(size), as_reg(max(alignment, 64)))
    fn.check(fn.compare("ne", data, Reg("ptr", 0, "null")), "out of memory")
    return data


def _release(fn: Function, data: Reg) -> Reg:
    fn.require(RELEASE, "declare void @free(ptr) nounwind", _RELEASE)
    return fn.call("i1", 0, RELEASE, data)


def release(fn: Function, data: Reg) -> None:
    fn.check(_release(fn, data), "the buffer is freed already, or the program did not allocate it")


def release_all_routine(fn: Function) -> Routine:
    head, body, end = fn.join(), fn.join(), fn.join()
    fn.jump(head)
    fn.enter(head)
    block = fn.emit("ptr", 0, f"load ptr, {fn.advance(RUN, HEAP_WORD, 8)}")
    fn.branch(fn.compare("ne", block, Reg("ptr", 0, "null")), body, end)
    fn.enter(body)
    fn.branch(_release(fn, fn.advance(block, 4, 8)), head, end)
    fn.enter(end)
    fn.do("ret void")
    return fn.routine(RELEASE_ALL, f"void @{RELEASE_ALL}({RUN})")
