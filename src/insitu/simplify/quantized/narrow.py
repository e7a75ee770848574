"""Keeps in narrow integers what only moves or compares the numbers that they stand for.

    quantize(relu(dequantize(%q)))      =>   max(%q, %zero)
    max_pool(dequantize(%q))            =>   dequantize(max_pool(%q))
    quantize(concat(%a, %b))            =>   concat(quantize(%a), quantize(%b))

No formula is recognized. A function of one narrow integer is evaluated on every such integer, so
these hold to the bit, however a format rounds.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ...dialects import arith, linalg, tensor
from ...ir import Builder, Operation, Value, bit_width
from ...ir.affine import AffineExpr
from .scaled import NARROW, as_scaled, type_range
from .terms import (
    Load,
    Term,
    call,
    emit,
    emit_scalar,
    evaluate,
    loads,
    loops_of,
    number,
    parts,
    pinned,
    whole,
    with_loads,
)
from .tracing import Tracer, codes_of, is_elementwise, joint_of, pad_codes

if TYPE_CHECKING:
    from ..precompute.knowledge import Array

# A softmax subtracts the maximum, and may fuse that with the scaling. Beyond this, the rounding
# that it skips is more than 1.
_LARGEST = 2.0**24


def narrow_elementwise(op: Operation, tracer: Tracer) -> bool:
    """Of an op whose result is narrow. Says whether it was replaced."""
    term = tracer.of_elementwise(op)
    if term is None or all(part.type in NARROW for part in parts(term)):
        return False
    builder = Builder.before(op)
    if joint := joint_of(term):
        found = _in_parts(builder, term, joint, tracer)
    elif clamp := _as_clamp(term):
        found = emit(builder, clamp, tensor.sizes(builder, op.operands[-1]))
    else:
        return False
    op.replace_with([tensor.cast(builder, found, op.result.type)])
    return True


def join_shared_conversion(value: Value, term: Term) -> None:
    """A dequantization with several users becomes one op, which fusion can repeat in each."""
    op, scaled = value.op, len(value.uses) > 1 and as_scaled(term)
    if op is None or not scaled or not scaled.scale or not is_elementwise(op):
        return
    sources = [load.value.op for load in loads(term)]
    if arith.constant_attr(scaled.codes.value) or any(op and not op.parent for op in sources):
        return
    builder = Builder.before(op)
    found = emit(builder, term, tensor.sizes(builder, op.operands[-1]))
    op.replace_with([tensor.cast(builder, found, value.type)])


def _in_parts(builder: Builder, term: Term, joint: Operation, tracer: Tracer) -> Value:
    def of_part(part: Value) -> Value:
        own = with_loads(term, lambda x: tracer.term(part) if loops_of(x) else pinned(x))
        return emit(builder, _as_clamp(own) or own, tensor.sizes(builder, part))

    type = joint.result.type.with_element(term.type)
    return builder.value(joint.name, [list(map(of_part, joint.operands))], type, **joint.props)


def _table(term: Term, codes: Load, is_signed: bool) -> Array | None:
    """Its value for each code, from the lowest up."""
    import numpy as np

    low, high = type_range(codes.type, is_signed)
    every = np.arange(low, high + 1).astype(f"int{bit_width(codes.type)}")
    return evaluate(term, {codes: every})


def _as_clamp(term: Term) -> Term | None:
    """The same function as a clamp and a shift of the codes, if it is one."""
    import numpy as np

    codes = codes_of(term)
    if codes is None or codes.type is not term.type:
        return None
    for is_signed, sign in ((True, "si"), (False, "ui")):
        if (table := _table(term, codes, is_signed)) is None:
            return None
        (steps,) = np.nonzero(table[1:] != table[:-1])
        low, high = type_range(codes.type, is_signed)
        if not steps.size:
            return None
        least, most = low + int(steps[0]), low + int(steps[-1]) + 1
        shift = int(table[0]) - least
        if np.array_equal(
            (np.arange(low, high + 1).clip(least, most) + shift).astype(table.dtype), table
        ):
            found: Term = codes
            steps_taken = ((f"max{sign}", least, low), (f"min{sign}", most, high))
            for stem, operand, neutral in (*steps_taken, ("addi", shift % len(table), 0)):
                if operand != neutral:
                    found = call(stem, found, number(operand, codes.type))
            return found
    return None


def narrow_maximum(op: Operation, tracer: Tracer) -> bool:
    """Of a reduction. It has to be the maximum of a function that never falls as the codes rise."""
    read = [argument for argument in op.body.args if argument.uses]
    body, start = op.body.ops[:-1], evaluate(tracer.term(op.operands[-1]))
    if [inner.name for inner in body] != ["arith.maximumf"] or len(read) != 2:
        return False
    if read[1] is not op.body.args[-1] or op.body.terminator.operands != body[0].results:
        return False
    maps, source = linalg.indexing_maps(op), op.operands[read[0].index]
    if start is None or (start != -math.inf).any() or maps[-1].positions is None:
        return False
    pad = source.defined_by("tensor.pad")
    term = tracer.term(pad.operands[0] if pad else source)
    codes = codes_of(term)
    if codes is None or not _has_no_empty_window(op, maps[read[0].index].results, pad):
        return False
    tables = {is_signed: _table(term, codes, is_signed) for is_signed in (False, True)}
    rising = [key for key, t in tables.items() if t is not None and (t[1:] >= t[:-1]).all()]
    if not rising or any(abs(t).max() > _LARGEST for t in tables.values() if t is not None):
        return False

    builder, lowest = Builder.before(op), number(type_range(codes.type, rising[0])[0], codes.type)
    inputs, sizes = linalg.inputs(op), tensor.sizes(builder, op.operands[-1])
    if pad:
        inputs[read[0].index] = pad_codes(builder, pad, codes, lowest)
    else:
        inputs[read[0].index] = emit(builder, codes, tensor.sizes(builder, source))
    name = "arith.maxsi" if rising[0] else "arith.maxui"
    blank = tensor.empty(builder, sizes, codes.type)
    pooled = linalg.build_generic(
        builder,
        inputs,
        linalg.fill(builder, emit_scalar(builder, lowest), blank).results,
        maps,
        linalg.iterator_types(op),
        lambda inner, xs: [inner.value(name, [xs[-1], xs[read[0].index]])],
    ).result
    term = with_loads(term, lambda x: whole(pooled) if x == codes else pinned(x))
    result = tensor.cast(builder, emit(builder, term, sizes), op.result.type)
    tracer.terms[result] = term
    op.replace_with([result])
    return True


def _has_no_empty_window(op: Operation, at: tuple[AffineExpr, ...], pad: Operation | None) -> bool:
    """Such a window gives minus infinity, for which there is no code."""
    ranges, kinds = linalg.loop_ranges(op), linalg.iterator_types(op)
    counts = {loop: ranges[loop] or 0 for loop, kind in enumerate(kinds) if kind == "reduction"}
    if pad is None or 0 in counts.values():
        return 0 not in counts.values()
    if tensor.padding_number(pad) != -math.inf:
        return False
    for expr, low, high, size in zip(at, *tensor.pad_amounts(pad), pad.operands[0].type.shape):
        if (low, high) == (0, 0):
            continue
        steps, _ = expr.linear_terms()
        taps = [
            (n, counts[e.value]) for e, n in steps.items() if e.kind == "dim" and e.value in counts
        ]
        if len(taps) != 1 or not (isinstance(low, int) and isinstance(high, int)):
            return False
        ((dilation, count),) = taps
        reach = dilation * (count - 1) + 1
        if max(low, high) >= reach or (size or int(low + high < reach)) < dilation:
            return False
    return True
