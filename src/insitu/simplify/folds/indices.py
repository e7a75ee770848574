"""Affine ops take in their constant operands and the `affine.apply` ops that feed them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ...dialects import affine
from ...dialects.common.slices import Index, constant_int, index_value, merge, split
from ...ir import AffineExpr, AffineMap, Operation, Value
from ...ir.affine import constant, dim, symbol
from ...ir.rewrite import Outcome, Rewriter, RuleSet
from .matching import static_where_known

RULES = RuleSet()

_MOST_LEAVES = 24


def over_operands(map: AffineMap) -> list[AffineExpr]:
    """The results, with a dim for each symbol too."""
    inputs = [dim(position) for position in range(map.input_count)]
    return [result.substitute(inputs, inputs[map.dim_count :]) for result in map.results]


def _leaf_count(exprs: Iterable[AffineExpr]) -> int:
    return sum(1 for expr in exprs for _ in expr.leaves())


def _flattened(op: Operation) -> tuple[list[AffineExpr], list[Value]]:
    """`min(min(a, b), c)` as `min(a, b, c)`."""
    exprs, operands = [], list(op.operands)
    for expr in over_operands(op.props["map"]):
        inner = operands[expr.value].defined_by(op.name) if expr.kind == "dim" else None
        if inner and op.name != "affine.apply" and len(inner.props["map"].results) < _MOST_LEAVES:
            shifted = [dim(len(operands) + i) for i in range(len(inner.operands))]
            exprs += [result.substitute(shifted) for result in over_operands(inner.props["map"])]
            operands += inner.operands
        else:
            exprs.append(expr)
    return exprs, operands


@RULES.on("affine.apply", "affine.min", "affine.max")
def _compose(rewriter: Rewriter, op: Operation) -> Outcome:
    build = affine.maximum if op.name == "affine.max" else affine.minimum
    anchor = op.prev
    simpler = build(rewriter, *_flattened(op))
    if op.prev is anchor or isinstance(simpler, int):
        return index_value(rewriter, simpler)
    new = simpler.defined_by(op.name, "affine.apply")
    if new is None:
        return None
    has_fewer_leaves = _leaf_count(new.props["map"].results) < _leaf_count(op.props["map"].results)
    same_inputs = len(new.operands) == len(op.operands) and {*new.operands} == {*op.operands}
    return simpler if new.name != op.name or has_fewer_leaves or not same_inputs else None


def _absorbed(map: AffineMap, operands: Sequence[Value]) -> tuple[AffineMap, list[Value]] | None:
    """The map with its constant operands and small applies written in. Symbols stay symbols."""
    dims: dict[Value, AffineExpr] = {}
    symbols: dict[Value, AffineExpr] = {}

    def leaf(value: Value, is_dim: bool) -> AffineExpr:
        if (number := constant_int(value)) is not None:
            return constant(number)
        table, make = (dims, dim) if is_dim else (symbols, symbol)
        return table.setdefault(value, make(len(table)))

    def written_out(value: Value, is_dim: bool) -> AffineExpr:
        producer = value.defined_by("affine.apply")
        if producer is None or _leaf_count(producer.props["map"].results) > _MOST_LEAVES:
            return leaf(value, is_dim)
        inner: AffineMap = producer.props["map"]
        inputs = [leaf(v, is_dim and i < inner.dim_count) for i, v in enumerate(producer.operands)]
        return inner.results[0].substitute(inputs, inputs[inner.dim_count :])

    inputs = [written_out(value, i < map.dim_count) for i, value in enumerate(operands)]
    if [*dims, *symbols] == list(operands):
        return None
    results = [result.substitute(inputs, inputs[map.dim_count :]) for result in map.results]
    return AffineMap(len(dims), len(symbols), results), [*dims, *symbols]


@RULES.on("affine.load", "affine.store", "affine.vector_load", "affine.vector_store")
def _compose_access(rewriter: Rewriter, op: Operation) -> Outcome:
    found = _absorbed(op.props["map"], op.group("indices"))
    return found is not None and rewriter.update(op, {"indices": found[1]}, map=found[0])


@RULES.on("affine.for")
def _compose_bounds(rewriter: Rewriter, op: Operation) -> Outcome:
    for side, extreme in (("lowerBound", max), ("upperBound", min)):
        map, operands = op.props[f"{side}Map"], op.group(f"{side}Operands")
        new, operands = _absorbed(map, operands) or (map, operands)
        if all(result.is_constant for result in new.results):
            new, operands = AffineMap(0, 0, [extreme(r.value for r in new.results)]), []
        is_new = new is not map or operands != op.group(f"{side}Operands")
        if is_new and rewriter.update(op, {f"{side}Operands": operands}, **{f"{side}Map": new}):
            return True
    return None


@RULES.on("affine.if")
def _decided_set(rewriter: Rewriter, op: Operation) -> Outcome:
    condition = op.props["condition"]
    inputs = [
        dim(i) if (number := constant_int(value)) is None else constant(number)
        for i, value in enumerate(op.operands)
    ]
    holds: list[bool | None] = []
    for expr, is_equality in condition.constraints:
        known = expr.substitute(inputs, inputs[condition.dim_count :])
        is_met = known.value == 0 or (known.value > 0 and not is_equality)
        holds.append(is_met if known.is_constant else None)
    if None in holds and False not in holds:
        return None
    blocks = op.regions[0 if all(holds) else 1].blocks
    return rewriter.inline(blocks[0]) if blocks else []


@RULES.on("affine.delinearize_index", "affine.linearize_index")
def _static_basis(rewriter: Rewriter, op: Operation) -> Outcome:
    static, dynamic = split(static_where_known(_basis(op), least=1))
    if static != op.props["static_basis"]:
        return rewriter.update(op, {"dynamic_basis": dynamic}, static_basis=static)
    is_identity = len(op.results) == len(op.operands) - len(dynamic) == 1
    return op.operands[0] if is_identity else None


def _basis(op: Operation) -> tuple[Index, ...]:
    return merge(op.props["static_basis"], op.group("dynamic_basis"))


@RULES.on("affine.linearize_index")
def _digits_put_back(rewriter: Rewriter, op: Operation) -> Outcome:
    """`linearize_index(delinearize_index(%i))` => `%i`, over the same basis."""
    digits = op.group("multi_index")
    source = digits[0].defined_by("affine.delinearize_index") if digits else None
    if source is None or source.results != digits:
        return None
    inner = 1 - len(digits)
    return source.operands[0] if _basis(source)[inner:] == _basis(op)[inner:] else None


@RULES.on_pair("affine.delinearize_index", producer="affine.linearize_index")
def _digits_taken_again(rewriter: Rewriter, op: Operation, source: Operation) -> Outcome:
    """Only `disjoint` promises that no digit carries into the next."""
    digits, inner = source.group("multi_index"), 1 - len(op.results)
    is_inverse = len(digits) == len(op.results) and _basis(source)[inner:] == _basis(op)[inner:]
    return digits if is_inverse and source.props["disjoint"] else None
