"""Heap memory, from `malloc`.

The live blocks of a run form a list that starts in its frame, so that a run that fails, or that
returns buffers, leaks nothing. Four words lie before each block's data: the next block, the
link that points to this one, what `malloc` returned, and a mark.
"""

from __future__ import annotations

from .emitter import NULL
from .function import RUN, Function
from .output import COMMON_ATTRIBUTES, HEAP_WORD, RELEASE_ALL
from .values import Reg, Term

ALLOCATE, RELEASE = "insitu.allocate", "insitu.release"
_MARK = 0x75746973_6E692E68
_HEADER_WORDS = 4


def _allocate_text(fn: Function) -> str:
    word, header = fn.index_type, _HEADER_WORDS * fn.word_bytes
    return f"""define internal ptr @{ALLOCATE}(ptr %run, {word} %size, {word} %alignment) \
noinline nounwind {COMMON_ATTRIBUTES} {{
  %slack = add {word} %alignment, {header}
  %total = add {word} %size, %slack
  %raw = call ptr @malloc({word} %total)
  %failed = icmp eq ptr %raw, null
  br i1 %failed, label %none, label %link
none:
  ret ptr null
link:
  %last = getelementptr i8, ptr %raw, {word} %slack
  %mask = sub {word} 0, %alignment
  %data = call ptr @llvm.ptrmask(ptr %last, {word} %mask)
  %block = getelementptr i8, ptr %data, {word} -{header}
  %head = getelementptr ptr, ptr %run, {word} {HEAP_WORD}
  %next = load ptr, ptr %head
  %a = insertvalue {{ptr, ptr, ptr, {word}}} poison, ptr %next, 0
  %b = insertvalue {{ptr, ptr, ptr, {word}}} %a, ptr %head, 1
  %c = insertvalue {{ptr, ptr, ptr, {word}}} %b, ptr %raw, 2
  %d = insertvalue {{ptr, ptr, ptr, {word}}} %c, {fn.as_reg(_MARK)}, 3
  store {{ptr, ptr, ptr, {word}}} %d, ptr %block
  store ptr %block, ptr %head
  %alone = icmp eq ptr %next, null
  br i1 %alone, label %done, label %relink
relink:
  %back = getelementptr ptr, ptr %next, {word} 1
  store ptr %block, ptr %back
  br label %done
done:
  ret ptr %data
}}"""


def _release_text(fn: Function) -> str:
    word, header = fn.index_type, _HEADER_WORDS * fn.word_bytes
    return f"""define internal i1 @{RELEASE}(ptr %data) noinline nounwind {COMMON_ATTRIBUTES} {{
  %marked = getelementptr i8, ptr %data, {word} -{fn.word_bytes}
  %mark = load volatile {word}, ptr %marked, align 1
  %ours = icmp eq {word} %mark, {fn.as_reg(_MARK).name}
  br i1 %ours, label %unlink, label %foreign
foreign:
  ret i1 false
unlink:
  store volatile {word} 0, ptr %marked
  %block = getelementptr i8, ptr %data, {word} -{header}
  %header = load {{ptr, ptr, ptr}}, ptr %block
  %next = extractvalue {{ptr, ptr, ptr}} %header, 0
  %link = extractvalue {{ptr, ptr, ptr}} %header, 1
  %raw = extractvalue {{ptr, ptr, ptr}} %header, 2
  store ptr %next, ptr %link
  %alone = icmp eq ptr %next, null
  br i1 %alone, label %done, label %relink
relink:
  %back = getelementptr ptr, ptr %next, {word} 1
  store ptr %link, ptr %back
  br label %done
done:
  call void @free(ptr %raw)
  ret i1 true
}}"""


def allocate(fn: Function, size: Term, alignment: int) -> Reg:
    fn.require(ALLOCATE, f"declare ptr @malloc({fn.index_type}) nounwind", _allocate_text(fn))
    data = fn.call("ptr", 0, ALLOCATE, RUN, fn.as_reg(size), fn.as_reg(max(alignment, 64)))
    fn.check(fn.compare("ne", data, NULL), "out of memory")
    return data


def _release(fn: Function, data: Reg) -> Reg:
    fn.require(RELEASE, "declare void @free(ptr) nounwind", _release_text(fn))
    return fn.call("i1", 0, RELEASE, data)


def release(fn: Function, data: Reg) -> None:
    fn.check(_release(fn, data), "the buffer is freed already, or the program did not allocate it")


def add_release_all(fn: Function) -> None:
    head, body, end = fn.join(), fn.join(), fn.join()
    fn.jump(head)
    fn.enter(head)
    block = fn.load_word(RUN, HEAP_WORD, "ptr")
    fn.branch(fn.compare("ne", block, NULL), body, end)
    fn.enter(body)
    fn.branch(_release(fn, fn.word_address(block, _HEADER_WORDS)), head, end)
    fn.enter(end)
    fn.do("ret void")
    fn.export(RELEASE_ALL, f"void @{RELEASE_ALL}({RUN})")
