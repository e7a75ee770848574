"""Gives each size that follows from the arguments' shapes one value, at the start of its function.

With that, what an importer had to leave to the run is often settled:

    tensor.reshape %t(%shape)                 =>      tensor.collapse_shape %t [[0, 1], [2]]
    tensor.extract %t[min(i, n - 1)]          =>      an input of the linalg.generic
    tensor.extract_slice %t[0] [%n] [1]       =>      %t
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import pairwise

from ...analysis.indices import Linear, Prover
from ...analysis.indices.arguments import GIVEN
from ...analysis.indices.linear import product
from ...analysis.indices.sizes import Kind, compute, signed_range
from ...dialects import affine, arith, linalg, tensor
from ...dialects.common import shapes
from ...dialects.common.reshapes import Reassociation
from ...dialects.common.slices import Index, Slice, constant_int, index_value
from ...ir import (
    I1,
    I32,
    INDEX,
    AffineExpr,
    AffineMap,
    Block,
    Builder,
    Operation,
    Value,
    is_unranked,
)
from ...ir.affine import constant, dim
from .reading import SizeReader, is_fixed

_OVERFLOW = "a size is too large for the 32 bits in which the program computes it"


def share_sizes(function: Operation, start: Operation) -> bool:
    """The values go in front of `start`. Says whether a branch or a shape was settled."""
    sharer = _Sharer(function, start)
    sharer.visit(function.body)
    return sharer.settles_more


class _Sharer:
    def __init__(self, function: Operation, start: Operation) -> None:
        self._reader, self._arguments = SizeReader(function), function.body.args
        self._start, self._known = start, dict[Hashable, Index]()
        self._top = Builder(function.body, start, function.loc)
        self._asserted = 0
        self.settles_more = False

    def visit(self, block: Block) -> None:
        ops = list(block.ops)
        if block is self._start.parent:
            ops = ops[ops.index(self._start) :]
        else:
            self._reader.enter(block.args)
        for op in ops:
            for region in op.regions:
                if len(region.blocks) == 1:
                    self.visit(region.blocks[0])
            self._reader.read(op)
            self._assert_narrow()
            if op.name == "scf.for" and not self._reader.knows_shapes(op.results):
                self.settles_more = True  # The sizes in its body may now show that it keeps them.
            if len(op.results) == 1 and (simpler := self._simpler(op)) is not None:
                op.result.replace_uses(simpler)
            elif op.name == "linalg.generic" and not all(r.type.is_static for r in op.results):
                self._read_directly(op)

    def _index(self, form: Linear) -> Index:
        def apply(kind: Kind, left: Index, right: Index) -> Index:
            if kind in ("min", "max"):
                extreme = affine.minimum if kind == "min" else affine.maximum
                return extreme(self._top, [dim(0), dim(1)], [left, right])
            exprs = {"add": dim(0) + dim(1), "mul": dim(0) * dim(1), "div": dim(0) // dim(1)}
            return affine.apply(self._top, exprs[kind], [left, right])

        def size(argument: int, axis: int) -> Index:
            return shapes.size(self._top, self._arguments[argument], axis)

        return compute([form], size, lambda number: number, apply, self._known)[0]

    def _value(self, form: Linear) -> Value:
        value = index_value(self._top, self._index(form))
        self._reader.assign(value, form)
        return value

    def _assert_narrow(self) -> None:
        narrow, words = self._reader.narrow, signed_range(I32)
        for form, _ in zip(reversed(narrow), range(len(narrow) - self._asserted)):
            for predicate, end in (("sle", words[-1]), ("sge", words[0]))[: 2 - form.is_natural]:
                fits = arith.compare(self._top, predicate, self._index(form), end)
                self._top.op("cf.assert", [fits], msg=_OVERFLOW)
        self._asserted = len(narrow)

    def _simpler(self, op: Operation) -> Value | None:
        result, reader = op.result, self._reader
        if op.name == "arith.constant" or GIVEN in op.attrs:
            return None
        if result.type is INDEX:
            form = reader.form(result)
            fits = all(n in signed_range(INDEX) for n in (form.constant, *form.terms.values()))
            return self._value(form) if fits and is_fixed(form) else None
        if result.type is I1 and (truth := reader.form(result).as_constant) is not None:
            self.settles_more |= any(user.regions for user in result.users())
            return arith.constant(self._top, truth, I1)
        if op.name == "tensor.reshape" and not is_unranked(result.type):
            return self._regrouped(op)
        if op.name == "tensor.extract_slice" and result.type is op.operands[0].type:
            box, source = Slice.of(op), op.operands[0]
            is_dense = all(constant_int(n) == 1 for n in box.strides)
            is_first = all(constant_int(n) == 0 for n in box.offsets)
            if is_dense and is_first and reader.shape(source) == reader.shape(result):
                return source
        return None

    def _regrouped(self, op: Operation) -> Value | None:
        """A collapse into the finest shape that both sides share, and an expansion of that."""
        value, type, reader = op.operands[0], op.result.type, self._reader
        if not getattr(value.type, "shape", None) or not type.rank:
            return None
        old, new = reader.shape(value), reader.shape(op.result)
        listed = op.operands[1].defined_by("tensor.from_elements")
        is_listed = listed is not None and listed.result.type.element is INDEX
        if not (is_listed or all(map(is_fixed, (*old, *new)))):
            return None
        if (product(old) - product(new)).as_constant or any(
            self._reader.at_least(-1, n) for n in new
        ):
            return None  # Its check fails.
        builder, (joined, split) = Builder.before(op), _common_groups(old, new)
        if len(joined) < len(old):
            value = tensor.collapse(builder, value, joined)
        if len(split) < len(new):
            sizes = [
                listed.operands[axis] if listed and not is_fixed(size) else self._index(size)
                for axis, size in enumerate(new)
            ]
            value = tensor.expand(builder, value, split, sizes)
        value = tensor.cast(builder, value, type)
        if value is op.operands[0]:  # It keeps its own sizes, as the reshape may never run.
            return value if all(map(is_fixed, old)) else None
        reader.assign_shape(value, new)
        return value

    def _read_directly(self, op: Operation) -> None:
        """Where a broadcast along an open size turns out to repeat nothing, or one element."""
        reads = [inner for inner in op.body.ops if inner.name == "tensor.extract"]
        if len(reads) != 1 or op.group("inputs") or len(op.results) != 1:
            return
        (read,), (written,) = reads, linalg.indexing_maps(op)
        source, ranges, prover = read.operands[0], self._reader.shape(op.result), Prover()
        is_plain = list(written.results) == [dim(loop) for loop in range(written.dim_count)]
        if not is_plain or op.defines(source) or op.body.terminator.operands != read.results:
            return
        index = list[AffineExpr]()
        for size, position in zip(self._reader.shape(source), read.operands[1:]):
            least = position.defined_by("arith.minsi")
            counter, last = least.operands if least else (position, None)
            loop = counter.defined_by("linalg.index")
            if last is not None and self._reader.form(last) != size - 1:
                return
            if loop is not None and size == ranges[loop.props["dim"]]:
                index.append(dim(loop.props["dim"]))
            elif size == Linear(1) and (prover.form(position) == Linear() or (loop and least)):
                index.append(constant(0))
            else:
                return
        builder, maps = Builder.before(op), [AffineMap(len(ranges), 0, index), written]
        iterators = ["parallel"] * len(ranges)
        copy = linalg.build_generic(
            builder, [source], op.group("outputs"), maps, iterators, lambda _, xs: xs[:1]
        )
        self._reader.assign_shape(copy.result, ranges)
        op.result.replace_uses(copy.result)


def _common_groups(
    old: Sequence[Linear], new: Sequence[Linear]
) -> tuple[Reassociation, Reassociation]:
    """The shortest runs of axes on each side that have as many elements."""
    ends = {product(new[:j]): j for j in range(len(new) - 1, 0, -1)}
    cuts = [(0, 0)]
    for i in range(1, len(old)):
        j = ends.get(count := product(old[:i]), 0)
        if j > cuts[-1][1] and count != Linear() and product(old[i:]) == product(new[j:]):
            cuts.append((i, j))
    cuts.append((len(old), len(new)))
    left, right = (
        tuple(tuple(range(a[side], b[side])) for a, b in pairwise(cuts)) for side in (0, 1)
    )
    return left, right
