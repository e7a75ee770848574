"""How often loops run."""

from __future__ import annotations

from ...dialects.common.slices import Index, constant_int
from ...ir import INDEX, AffineMap, Operation, Value, bit_width
from .linear import Linear, of_expression


def trip_count(loop: Operation) -> int | None:
    """Of an `scf.for` or `affine.for`, where it is known."""
    if loop.name == "affine.for":
        lower = _bound(loop.props["lowerBoundMap"], loop.group("lowerBoundOperands"))
        upper = _bound(loop.props["upperBoundMap"], loop.group("upperBoundOperands"))
        distance = None if lower is None or upper is None else (upper - lower).as_constant
        return _steps(distance, loop.props["step"])
    if loop.name != "scf.for":
        return None
    if not loop.props["unsignedCmp"] and bit_width(loop.operands[0].type) > 1:
        return count_trips(*loop.operands[:3])
    bounds = [constant_int(value) for value in loop.operands[:3]]
    known = [n % (1 << bit_width(loop.operands[0].type)) for n in bounds if n is not None]
    return count_trips(*known) if len(known) == 3 and loop.props["unsignedCmp"] else None


def static_trips(loop: Operation) -> int | None:
    """Of an `scf.for` over signed numbers whose bounds and step are all constants."""
    lower, upper, step = map(constant_int, loop.operands[:3])
    if lower is None or upper is None or step is None or step <= 0:
        return None
    return _steps(upper - lower, step)


def count_trips(lower: Index, upper: Index, step: Index) -> int | None:
    return _steps(_distance(lower, upper), constant_int(step))


def _steps(distance: int | None, step: int | None) -> int | None:
    if distance is not None and distance <= 0:
        return 0
    return None if distance is None or step is None or step <= 0 else -(-distance // step)


def _distance(lower: Index, upper: Index) -> int | None:
    first, last = constant_int(lower), constant_int(upper)
    if first is not None and last is not None:
        return last - first
    if lower is upper:
        return 0
    # Looking back one op finds `%i to %i + 4`, and costs the same in a chain of any length.
    if isinstance(lower, Value) and isinstance(upper, Value) and upper.type is INDEX:
        form = None
        if op := upper.defined_by("affine.apply"):
            form = _bound(op.props["map"], op.operands)
        elif op := upper.defined_by("arith.addi"):
            form = _opaque(op.operands[0]) + _opaque(op.operands[1])
        return (form - _opaque(lower)).as_constant if form else None
    return None


def _opaque(value: Value) -> Linear:
    constant = constant_int(value)
    return Linear(0, {value: 1}) if constant is None else Linear(constant)


def _bound(map: AffineMap, operands: list[Value]) -> Linear | None:
    if len(map.results) != 1:
        return None
    inputs = [_opaque(operand) for operand in operands]
    return of_expression(map.results[0], inputs[: map.dim_count], inputs[map.dim_count :])
