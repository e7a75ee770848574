"""The LLVM type that upstream gives each type, and the way between it and our registers.

memref<4x?xf32>   { ptr allocated, ptr aligned, i64 offset, [2 x i64] sizes, [2 x i64] strides }
memref<*xf32>     { i64 rank, ptr descriptor }
vector<2x4xf16>   [2 x <4 x half>]
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from ...dialects.llvm import POINTER
from ...ir import BF16, F16, BaseMemRefType, MemRefType, Type, VectorType
from ..codegen.values import (
    Buffer,
    Held,
    Reg,
    Scalable,
    Term,
    Unsupported,
    element_of,
    layout_of,
    scalable_axis,
    spell_type,
)
from .function import UpstreamFunction

_HEAD_WORDS = 3  # Of a descriptor, before the sizes.
_HALVES: dict[Type, str] = {F16: "half", BF16: "bfloat"}


class Form(NamedTuple):
    """An LLVM type, with the position and the type of each part that is no aggregate."""

    type: str
    leaves: Sequence[tuple[tuple[int, ...], str]]

    def build(self, fn: UpstreamFunction, parts: Sequence[Reg]) -> Reg:
        whole = Reg(self.type, 0, "poison")
        for (path, _), part in zip(self.leaves, parts, strict=True):
            text = f"insertvalue {whole}, {part}, {', '.join(map(str, path))}"
            whole = fn.emit(self.type, 0, text) if path else part
        return whole

    def split(self, fn: UpstreamFunction, whole: Reg) -> list[Reg]:
        def part(path: Sequence[int], type: str) -> Reg:
            return fn.emit(type, 0, f"extractvalue {whole}, {', '.join(map(str, path))}")

        return [part(path, type) if path else whole for path, type in self.leaves]


def _single(type: str) -> Form:
    return Form(type, [((), type)])


def _array(count: int, item: Form) -> Form:
    leaves = [((i, *path), type) for i in range(count) for path, type in item.leaves]
    return Form(f"[{count} x {item.type}]", leaves)


def _struct(members: Sequence[Form]) -> Form:
    leaves = [((i, *path), type) for i, form in enumerate(members) for path, type in form.leaves]
    return Form(f"{{{', '.join(form.type for form in members)}}}", leaves)


def form_of(fn: UpstreamFunction, type: Type) -> Form:
    pointer, index = _single("ptr"), _single(fn.index_type)
    if type is POINTER:
        return pointer
    if isinstance(type, BaseMemRefType) and fn.bare_pointers:
        if not isinstance(type, MemRefType) or not _is_fixed(type):
            raise Unsupported(f"passing '{type}' as a bare pointer")
        return pointer
    if isinstance(type, MemRefType):
        layout_of(type)
        return _struct([pointer, pointer, index, *[_array(type.rank, index)] * 2 * (type.rank > 0)])
    if isinstance(type, BaseMemRefType):
        return _struct([index, pointer])
    element, lanes = element_of(type), fn.rows_of(type)[1]
    if isinstance(lanes, Scalable) and (lanes.is_padded or scalable_axis(type) != type.rank - 1):
        raise Unsupported(f"passing '{type}'")
    form = _single(spell_type(_HALVES.get(type.element, element), lanes))
    for count in reversed(type.static_shape[:-1]) if isinstance(type, VectorType) else ():
        form = _array(count, form)
    return form


def _is_fixed(type: MemRefType) -> bool:
    layout = layout_of(type)
    return None not in (layout.offset, *layout.strides, *type.shape)


def result_form(fn: UpstreamFunction, types: Sequence[Type]) -> Form:
    forms = [form_of(fn, type) for type in types]
    return _struct(forms) if len(forms) > 1 else forms[0] if forms else Form("void", [])


def to_leaves(fn: UpstreamFunction, held: Held, type: Type, is_result: bool) -> list[Reg]:
    if not isinstance(held, Buffer):
        return [fn.cast("bitcast", row, _HALVES.get(type.element, row.element)) for row in held]
    if fn.bare_pointers:
        return [held.base]
    words = [fn.allocation_of(held.base), held.base, held.offset, *held.sizes]
    if isinstance(type, MemRefType):
        return [fn.as_reg(word) for word in (*words, *held.strides)]
    size = (len(words) + len(held.strides)) * fn.word_bytes
    # The caller frees the descriptor of an unranked result.
    place = fn.call_library("ptr", "malloc", fn.as_reg(size))[0] if is_result else None
    place = place or fn.stack_slot(size)
    fn.store_words(place, words)
    fn.store_words(fn.word_address(place, fn.add(held.rank, _HEAD_WORDS)), held.strides)
    return [fn.as_reg(held.rank), place]


def from_leaves(fn: UpstreamFunction, leaves: Sequence[Reg], type: Type, is_result: bool) -> Held:
    if not isinstance(type, BaseMemRefType):
        ((element, lanes), *_), half = fn.kinds([type]), _HALVES.get(type.element)
        rows = [Reg(half or element, lanes, leaf.name) for leaf in leaves]
        return [fn.cast("bitcast", row, element) for row in rows]
    if not isinstance(type, MemRefType):
        buffer = _read_unranked(fn, *leaves)
        if is_result:
            fn.call_library("void", "free", leaves[1])
        return buffer
    allocation, base, *fields = [*leaves, *leaves] if fn.bare_pointers else leaves
    layout = layout_of(type)
    known = (layout.offset, *type.shape, *layout.strides)
    pairs = itertools.zip_longest(known, fields)
    offset, *rest = (field if number is None else number for number, field in pairs)
    fn.allocations[base] = allocation
    if type.layout is None:
        return fn.dense(base, rest[: type.rank])
    return Buffer(base, offset, rest[: type.rank], rest[type.rank :], type.rank)


def _read_unranked(fn: UpstreamFunction, rank: Reg, place: Reg) -> Buffer:
    most = fn.output.max_rank
    fn.check(fn.test("sle", rank, most), f"an unranked value may have at most {most} dimensions")

    def padded(first: Term) -> list[Term]:
        words = []
        for axis in range(most):
            exists = fn.test("sgt", rank, axis)
            word = fn.load_word(fn.word_address(place, fn.pick(exists, fn.add(first, axis), 0)))
            words.append(fn.pick(exists, word, 1))
        return words

    base = fn.load_word(place, 1, "ptr")
    fn.allocations[base] = fn.load_word(place, 0, "ptr")
    sizes, strides = padded(_HEAD_WORDS), padded(fn.add(rank, _HEAD_WORDS))
    return Buffer(base, fn.load_word(place, 2), sizes, strides, rank)
