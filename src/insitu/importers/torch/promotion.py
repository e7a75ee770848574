"""The types in which PyTorch computes."""

from __future__ import annotations

from ... import ir
from ...analysis.indices import Linear
from ...ir import ComplexType, FloatType, IntegerType, Type
from ..arrays import Array, Arrays, Operand
from ..arrays.elements import level, promoted, value_range


class Number(Array):
    """A Python float or bool that is only known at run time. It has rank 0."""

    __slots__ = ()


def is_tensor(operand: object) -> bool:
    return isinstance(operand, Array) and not isinstance(operand, Number)


def widened(element: Type) -> Type:
    return ir.F32 if isinstance(element, FloatType) and element.width < 32 else element


def _default_type(number: Operand) -> Type:
    if isinstance(number, Array):
        return ir.I1 if number.element is ir.I1 else ir.F32
    kinds = {bool: ir.I1, float: ir.F32, complex: ComplexType(ir.F32)}
    return kinds.get(type(number), ir.I64)


def common_type(*operands: Operand) -> Type:
    """`torch.result_type`. Tensors of rank 0, and after them numbers, count only by their kind."""
    tensors = [x for x in operands if isinstance(x, Array) and is_tensor(x)]
    groups = (
        [x.element for x in tensors if x.ndim],
        [x.element for x in tensors if not x.ndim],
        [_default_type(x) for x in operands if not is_tensor(x)],
    )
    found, *weaker = (promoted(group, []) for group in groups if group)
    for other in weaker:
        if isinstance(other, ComplexType) and isinstance(found, FloatType):
            found = ComplexType(widened(found))
        elif level(other) > level(found):
            found = other
    return found


def converted(arrays: Arrays, given: Operand, common: Type, wide: Type) -> Array:
    """A tensor by way of `common`, and a number straight to `wide`."""
    if isinstance(given, Array):
        return (given.astype(common) if is_tensor(given) else given).astype(wide)
    if isinstance(given, Linear):
        return arrays.array(given, wide)
    if wide is ir.I1:
        return arrays.array(bool(given), wide)
    if isinstance(wide, IntegerType):
        lowest = int(value_range(wide).lowest)
        return arrays.array((int(given.real) - lowest) % (1 << wide.width) + lowest, wide)
    return arrays.array(
        complex(given) if isinstance(wide, ComplexType) else float(given.real), wide
    )
