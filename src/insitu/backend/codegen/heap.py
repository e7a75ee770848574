"""Heap memory, from `malloc`.

The live blocks of a run form a list that starts in its frame, so that a run that fails, or that
returns buffers, leaks nothing. Four words lie before each block's data: the next block, the
link that points to this one, what `malloc` returned, and a mark.
"""

from __future__ import annotations

import functools

from ...targets import Target
from .emitter import NULL, Emitter
from .function import RUN, Function
from .output import HEAP_WORD, RELEASE_ALL
from .values import Reg, Term

ALLOCATE, RELEASE = "insitu.allocate", "insitu.release"
_MARK = 0x75746973_6E692E68
_HEADER_WORDS = 4
_NEXT, _LINK, _RAW, _MARKED = range(-_HEADER_WORDS, 0)  # In words from the data.


@functools.cache
def _allocate_text(target: Target) -> str:
    """`ptr ALLOCATE(run, size, alignment)`, which gives null if there is no memory."""
    fn = Emitter(target)
    size, alignment = fn.fresh(fn.index_type), fn.fresh(fn.index_type)
    slack, end = fn.binary("add", alignment, _HEADER_WORDS * fn.word_bytes), fn.join([("ptr", 0)])
    raw = fn.call("ptr", 0, "malloc", fn.binary("add", size, slack))
    fn.go_on_if(fn.compare("ne", raw, NULL), end, [NULL])
    mask = fn.binary("sub", fn.as_reg(0), alignment)
    data = fn.intrinsic("ptrmask", fn.advance(raw, slack, 1), mask)
    head = fn.word_address(RUN, HEAP_WORD)
    following = fn.load_word(head, 0, "ptr")
    fn.store_words(data, [following, head, raw, _MARK], _NEXT)
    fn.store_words(head, [data])
    _link_back(fn, following, fn.word_address(data, _NEXT))
    fn.jump(end, [data])
    fn.do(f"ret {fn.enter(end)[0]}")
    return fn.definition(f"internal ptr @{ALLOCATE}({RUN}, {size}, {alignment}) noinline nounwind")


@functools.cache
def _release_text(target: Target) -> str:
    """`i1 RELEASE(data)`, which gives false for a block that is not a live one of ours."""
    fn = Emitter(target)
    data = fn.fresh("ptr")
    marked = fn.advance(data, _MARKED, fn.word_bytes, inbounds=False)
    mark = fn.emit(fn.index_type, 0, f"load volatile {fn.index_type}, {marked}, align 1")
    with fn.only_if(is_ours := fn.compare("eq", mark, _MARK)):
        fn.do(f"store volatile {fn.as_reg(0)}, {marked}")
        following, link, raw = (fn.load_word(data, word, "ptr") for word in (_NEXT, _LINK, _RAW))
        fn.store_words(link, [following])
        _link_back(fn, following, link)
        fn.do(f"call void @free({raw})")
    fn.do(f"ret {is_ours}")
    return fn.definition(f"internal i1 @{RELEASE}({data}) noinline nounwind")


def _link_back(fn: Emitter, block: Reg, link: Reg) -> None:
    with fn.only_if(fn.compare("ne", block, NULL)):
        fn.store_words(block, [link], _LINK)


@functools.singledispatch
def allocate(fn: Function, size: Term, alignment: int) -> Reg:
    malloc = f"declare ptr @malloc({fn.index_type}) nounwind"
    fn.require(ALLOCATE, malloc, _allocate_text(fn.target))
    data = fn.call(
        "ptr", 0, ALLOCATE, RUN, fn.as_reg(size), fn.as_reg(max(alignment, fn.output.alignment))
    )
    fn.check(fn.compare("ne", data, NULL), "out of memory")
    return data


def _release(fn: Function, data: Reg) -> Reg:
    fn.require(RELEASE, "declare void @free(ptr) nounwind", _release_text(fn.target))
    return fn.call("i1", 0, RELEASE, data)


@functools.singledispatch
def release(fn: Function, data: Reg) -> None:
    fn.check(_release(fn, data), "the buffer is freed already, or the program did not allocate it")


def add_release_all(fn: Function) -> None:
    head, body, end = fn.join(), fn.join(), fn.join()
    fn.jump(head)
    fn.enter(head)
    block = fn.load_word(RUN, HEAP_WORD, "ptr")
    fn.branch(fn.compare("ne", block, NULL), body, end)
    fn.enter(body)
    fn.branch(_release(fn, block), head, end)
    fn.enter(end)
    fn.do("ret void")
    fn.export(RELEASE_ALL, f"void @{RELEASE_ALL}({RUN})")
