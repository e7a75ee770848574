"""Copies between buffers, by contiguous runs."""

from __future__ import annotations

from contextlib import ExitStack

from ...ir import Type
from .access import element_size
from .function import Function
from .values import Buffer, Reg, Term

# Up to here, loads and stores in line beat a call of the C library.
_LONGEST_INLINE_RUN = 512


def copy_bytes(fn: Function, target: Reg, source: Reg, size: Term) -> None:
    is_short = isinstance(size, int) and size <= _LONGEST_INLINE_RUN
    name = "memcpy.inline" if is_short else "memcpy"
    fn.do(f"call void @llvm.{name}({target}, {source}, {fn.as_reg(size)}, i1 false)")


def copy(fn: Function, source: Buffer, target: Buffer, element: Type) -> None:
    sizes = [a if isinstance(a, int) else b for a, b in zip(source.sizes, target.sizes)]
    if 0 in sizes:
        return
    axes = [axis for axis, size in enumerate(sizes) if size != 1]
    width = element_size(element)

    def runs(outer: list[int], run: Term) -> list[Reg]:
        with ExitStack() as loops:
            read, written = source.offset, target.offset
            for axis in outer:
                index = loops.enter_context(fn.counting(sizes[axis]))
                read = fn.add(read, fn.multiply(index, source.strides[axis]))
                written = fn.add(written, fn.multiply(index, target.strides[axis]))
            ends = fn.advance(target.base, written, width), fn.advance(source.base, read, width)
            copy_bytes(fn, *ends, fn.multiply(run, width))
        return []

    def longest(outer: list[int], run: Term) -> list[Reg]:
        """Take axes into the run while both sides are dense, which may show only at run time."""
        if not outer:
            return runs(outer, run)
        *rest, axis = outer
        left, right = (fn.test("eq", side.strides[axis], run) for side in (source, target))
        return fn.choose(
            fn.both(left, right),
            lambda: longest(rest, fn.multiply(run, sizes[axis])),
            lambda: runs(outer, run),
        )

    longest(axes, 1)
