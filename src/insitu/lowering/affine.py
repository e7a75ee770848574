"""The affine dialect, in arith, scf, memref and vector ops."""

from __future__ import annotations

from collections.abc import Sequence

from ..dialects import arith
from ..dialects.affine.memory import dma_places
from ..dialects.common.control import types_of
from ..dialects.common.slices import index_value, merge
from ..ir import I1, AffineExpr, AffineMap, Block, Builder, Operation, Region, Value
from ..ir.bodies import move_body
from ..ir.loops import Bound, Extreme, counters_of
from ..ir.rewrite import Rules, rewrite, rewrite_op

_ARITH = {"+": "addi", "*": "muli", "floordiv": "floordivsi", "ceildiv": "ceildivsi"}


def _modulo(builder: Builder, left: Value, right: Value) -> Value:
    """Never negative, for a positive `right`."""
    rest = arith.combine(builder, "remsi", left, right)
    is_negative = arith.compare(builder, "slt", rest, 0)
    wrapped = arith.combine(builder, "addi", rest, right)
    return builder.value("arith.select", [is_negative, wrapped, rest])


def _expand(
    builder: Builder, expr: AffineExpr, dims: Sequence[Value], symbols: Sequence[Value]
) -> Value:
    if expr.is_constant:
        return index_value(builder, expr.value)
    if expr.is_leaf:
        return (dims if expr.kind == "dim" else symbols)[expr.value]
    left, right = (_expand(builder, side, dims, symbols) for side in (expr.lhs, expr.rhs))
    if expr.kind == "mod":
        return _modulo(builder, left, right)
    # Affine expressions do not wrap, and saying so lets LLVM reason about addresses.
    flags = {"overflowFlags": frozenset({"nsw"})} if expr.kind == "*" else {}
    return builder.value(f"arith.{_ARITH[expr.kind]}", [left, right], **flags)


def _results(builder: Builder, map: AffineMap, inputs: Sequence[Value]) -> list[Value]:
    return [_expand(builder, expr, inputs, inputs[map.dim_count :]) for expr in map.results]


def _index(builder: Builder, op: Operation) -> list[Value]:
    values = _results(builder, op.props["map"], op.operands)
    return [arith.combine(builder, "maxsi" if op.name == "affine.max" else "minsi", *values)]


def _inner_basis(builder: Builder, op: Operation, count: int) -> list[Value]:
    """The extents of all `count` indices but the first."""
    basis = merge(op.props["static_basis"], op.group("dynamic_basis"))
    return [index_value(builder, extent) for extent in basis[len(basis) - count + 1 :]]


def _delinearize(builder: Builder, op: Operation) -> list[Value]:
    rest, digits = op.operands[0], []
    for extent in reversed(_inner_basis(builder, op, len(op.results))):
        digits.append(_modulo(builder, rest, extent))
        rest = arith.combine(builder, "floordivsi", rest, extent)
    return [rest, *reversed(digits)]


def _linearize(builder: Builder, op: Operation) -> list[Value]:
    total, *digits = op.group("multi_index") or [index_value(builder, 0)]
    for digit, extent in zip(digits, _inner_basis(builder, op, len(digits) + 1)):
        total = arith.combine(builder, "addi", arith.combine(builder, "muli", total, extent), digit)
    return [total]


_ACCESSES = {
    **{f"affine.{name}": f"memref.{name}" for name in ("load", "store", "prefetch")},
    **{f"affine.vector_{name}": f"vector.{name}" for name in ("load", "store")},
}


def _access(builder: Builder, op: Operation) -> list[Value]:
    indices = _results(builder, op.props["map"], op.group("indices"))
    props = {name: value for name, value in op.props.items() if name != "map"}
    operands = [*op.operands[: op.span("indices").start], *indices]
    return builder.op(_ACCESSES[op.name], operands, types_of(op.results), **props).results


def _dma(builder: Builder, op: Operation) -> list[Value]:
    places, rest = dma_places(op)
    operands = [[memref, *_results(builder, map, inputs)] for memref, map, inputs in places]
    if op.name == "affine.dma_wait":
        return builder.op("memref.dma_wait", [*operands[0], *rest]).results
    source, destination, tag = operands
    listed = [*source, *destination, rest[0], *tag, *rest[1:]]
    return builder.op("memref.dma_start", [listed]).results


def _as_scf_region(region: Region) -> Region:
    for block in region.blocks:
        end = block.terminator
        Builder.before(end).op("scf.yield", [end.operands])
        end.erase()
    return region.take()


def _bounds(builder: Builder, op: Operation) -> tuple[list[Value], list[Value], list[Value]]:
    """The lower bounds, upper bounds and steps of a loop."""

    def bound(name: str, extreme: Bound) -> Value:
        assert isinstance(extreme, Extreme)
        return arith.combine(builder, name, *_results(builder, *extreme))

    counters = counters_of(op)
    return (
        [bound("maxsi", counter.lower) for counter in counters],
        [bound("minsi", counter.upper) for counter in counters],
        [index_value(builder, counter.step) for counter in counters],
    )


def _for(builder: Builder, op: Operation) -> list[Value]:
    operands, types = [*_bounds(builder, op), op.group("inits")], types_of(op.results)
    return builder.op("scf.for", operands, types, regions=[_as_scf_region(op.regions[0])]).results


def _if(builder: Builder, op: Operation) -> list[Value]:
    condition, tests = op.props["condition"], []
    for expr, is_equality in condition.constraints:
        value = _expand(builder, expr, op.operands, op.operands[condition.dim_count :])
        tests.append(arith.compare(builder, "eq" if is_equality else "sge", value, 0))
    holds = arith.combine(builder, "andi", *tests) if tests else arith.constant(builder, 1, I1)
    regions = [_as_scf_region(region) for region in op.regions]
    return builder.op("scf.if", [holds], types_of(op.results), regions=regions).results


def _reducer(op: Operation, kind: str) -> str:
    """The arith op of a kind of reduction."""
    if kind == "assign":
        raise op.error(f"has a reduction of kind '{kind}', which has no value to start from")
    return kind if kind[-1] in "fi" else f"{kind}i"


def _parallel(builder: Builder, op: Operation) -> list[Value]:
    lowers, uppers, steps = _bounds(builder, op)
    kinds, types = [_reducer(op, kind) for kind in op.props["reductions"]], types_of(op.results)
    starts = (0 if kind == "addf" else arith.neutral(kind, t) for kind, t in zip(kinds, types))
    inits = [arith.constant(builder, start, type) for start, type in zip(starts, types)]
    if not steps:
        return move_body(builder, op.body, [])
    reductions = [Region([Block([type, type])]) for type in types]
    for kind, region in zip(kinds, reductions):
        inner = builder.inside(region.blocks[0])
        inner.op("scf.reduce.return", [arith.combine(inner, kind, *inner.block.args)])
    end = op.body.terminator
    Builder.before(end).op("scf.reduce", [end.operands], regions=reductions)
    end.erase()
    operands = [lowers, uppers, steps, inits]
    return builder.op("scf.parallel", operands, types, regions=[op.regions[0].take()]).results


LOWERINGS: Rules = {
    **dict.fromkeys(("affine.apply", "affine.min", "affine.max"), _index),
    **dict.fromkeys(_ACCESSES, _access),
    **dict.fromkeys(("affine.dma_start", "affine.dma_wait"), _dma),
    "affine.delinearize_index": _delinearize,
    "affine.linearize_index": _linearize,
    "affine.for": _for,
    "affine.if": _if,
    "affine.parallel": _parallel,
}


def as_scf_for(loop: Operation) -> Operation:
    if loop.name != "affine.for":
        return loop
    lowered = (rewrite_op(loop, LOWERINGS) or [])[-1]
    # Its affine ops have lost their loop, and with it their valid dimensions.
    rewrite(lowered, LOWERINGS)
    return lowered
