"""What the rewrites share: matching masked ops, building common ops, and outlining."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...dialects import vector
from ...dialects.common.slices import Index, folded, index_value
from ...dialects.vector.lengths import VSCALE, mixes_lengths
from ...dialects.vector.types import Dimension, is_scalable, vector_of
from ...ir import ELEMENTWISE, PURE, Builder, MemRefType, Operation, Type, Value
from ...ir.definition import definitions_in
from ...ir.layouts import strided_layout
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from ...simplify.outlining import outline_ops

ELEMENTWISE_OPS = tuple(
    definition.name
    for dialect in ("arith", "math", "vector")
    for definition in definitions_in(dialect)
    if ELEMENTWISE in definition.traits and PURE in definition.traits
)

MaskedRule = Callable[[Rewriter, Operation, Value | None], Outcome]


def on_maskable(rules: RuleSet, *names: str) -> Callable[[MaskedRule], MaskedRule]:
    """Adds a rule for ops that may stand in a `vector.mask`. It gets the op and that mask."""

    def add(rule: MaskedRule) -> MaskedRule:
        def checked(rewriter: Rewriter, op: Operation, mask: Value | None = None) -> Outcome:
            return not mixes_lengths(op) and rule(rewriter, op, mask)

        def inside_mask(rewriter: Rewriter, wrapper: Operation) -> Outcome:
            inner = vector.masked_op(wrapper)
            if inner is None or inner.name not in names or wrapper.optional("passthru"):
                return None
            return checked(rewriter, inner, wrapper.operands[0])

        rules.on(*names)(checked)
        rules.on("vector.mask")(inside_mask)
        return rule

    return add


def transfer_again(
    builder: Builder, op: Operation, moved: Value | Type | None = None, **changes: Any
) -> list[Value]:
    """A transfer like `op`, which may write another value, or read another type, `moved`.

    `changes` may give another `base`, `indices`, `map`, `in_bounds` or `mask`.
    """
    base = changes.get("base", op.operand("base"))
    indices = changes.get("indices", op.group("indices"))
    layout = (
        changes.get("map", op.props["permutation_map"]),
        changes.get("in_bounds", op.props["in_bounds"]),
        changes.get("mask", op.optional("mask")),
    )
    moved = moved or (op.result.type if op.name == "vector.transfer_read" else op.operands[0])
    if isinstance(moved, Value):
        return vector.transfer_write(builder, moved, base, indices, *layout).results
    return [vector.transfer_read(builder, base, indices, moved, op.operand("padding"), *layout)]


def has_dense_rows(type: Type) -> bool:
    """Whether this is a memref whose last stride is 1."""
    layout = strided_layout(type) if isinstance(type, MemRefType) else None
    return layout is not None and layout.strides[-1:] == (1,)


def index_op(builder: Builder, stem: str, left: Index, right: Index) -> Index:
    left, right = folded(left), folded(right)
    if stem in ("addi", "subi") and right == 0:
        return left
    if stem == "addi" and left == 0:
        return right
    return builder.value(f"arith.{stem}", [index_value(builder, x) for x in (left, right)])


def plus(builder: Builder, index: Index, step: Index) -> Value:
    return index_value(builder, index_op(builder, "addi", index, step))


def extract_run(builder: Builder, row: Value, start: int, lanes: Dimension) -> Value:
    """Consecutive lanes of a row. If they are scalable, `start` counts in units of `vscale`."""
    if (type := vector_of([lanes], row.type.element)) is row.type:
        return row
    if lanes[1]:
        return builder.value("vector.scalable.extract", [row], type, pos=start)
    box = {"offsets": (start,), "sizes": lanes[:1], "strides": (1,)}
    return builder.value("vector.extract_strided_slice", [row], type, **box)


def insert_run(builder: Builder, run: Value, row: Value, start: int) -> Value:
    if run.type is row.type:
        return run
    if is_scalable(run.type):
        return builder.value("vector.scalable.insert", [run, row], pos=start)
    return builder.value("vector.insert_strided_slice", [run, row], offsets=(start,), strides=(1,))


def values_of(op: Operation) -> list[Value]:
    """Its operands, its results and the arguments of its blocks."""
    arguments = (value for region in op.regions for block in region.blocks for value in block.args)
    return [*op.operands, *op.results, *arguments]


def escaping(ops: Sequence[Operation]) -> list[Value]:
    inside = {inner for op in ops for inner in op.walk()}
    return [r for op in ops for r in op.results if any(u not in inside for u in r.users())]


def outline(
    function: Operation, ops: Sequence[Operation], suffix: str, repeats: Callable[[Value], object]
) -> Operation:
    """Move a run of ops into a private function that is never inlined.

    Values from outside are passed, unless `repeats` says that their ops are to be copied.
    """
    stem = f"{function.props['sym_name']}_{suffix}"
    part, _ = outline_ops(ops, escaping(ops), function, stem, repeats)
    part.props.update(sym_visibility="private", no_inline=True)
    if VSCALE in function.attrs:
        part.attrs[VSCALE] = function.attrs[VSCALE]
    return part
