"""Splits each complex scalar or tensor into two real ones: its real and its imaginary plane.

An op that moves elements is repeated for each plane. One that passes values on passes both.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from ... import ir
from ...dialects import arith, func, linalg
from ...dialects.complex import part_of
from ...dialects.insitu import FIXED_LANES
from ...ir import Builder, Operation, Region, Type, Value
from ...ir.bodies import defined_values
from ...ir.dominance import reverse_postorder
from ..stablehlo.complex_math import Pair, evaluate
from ..stablehlo.scalars import Scalar
from .structured import split_structured
from .types import is_split, plane_type

T = TypeVar("T")

_PARTS = ("complex.re", "complex.im")
_MOVES = ("tensor.", "arith.select", "bufferization.alloc_tensor", "ub.poison")
_PASSING_ON = frozenset(
    (
        *("func.func", "func.call", "func.return", "affine.for", "affine.if", "affine.yield"),
        *("scf.for", "scf.forall", "scf.while", "scf.condition", "scf.yield"),
        *("scf.if", "scf.index_switch", "scf.execute_region"),
    )
)


def has_planes(op: Operation) -> bool:
    """Whether the op can work on planes."""
    is_computed = op.name.startswith(("complex.", "arith.constant")) or linalg.is_structured(op)
    return is_computed or op.name in _PASSING_ON or op.name.startswith(_MOVES)


def _spread(
    items: Sequence[T], types: Sequence[Type], planes: Callable[[T], Sequence[T]]
) -> list[T]:
    """The real items, and then two for each complex one."""
    pairs = list(zip(items, map(is_split, types)))
    kept = [item for item, flag in pairs if not flag]
    return kept + [plane for item, flag in pairs if flag for plane in planes(item)]


def _constant_planes(op: Operation) -> list[ir.TypedAttr]:
    import numpy as np

    value, type = op.props["value"], plane_type(op.result.type)
    try:
        pairs = np.frombuffer(value.data, f"u{ir.byte_size(type.element)}").reshape(-1, 2)
    except ValueError as error:
        raise op.error(f"uses {error}") from None
    return [ir.DenseAttr(plane.tobytes(), type) for plane in pairs.T]


class Splitting:
    """`reorders`: whether the terms of a sum may be added in another order.

    `has_fixed_lanes`: whether it is known that no vector will be scalable.
    """

    def __init__(self, reorders: bool, has_fixed_lanes: bool) -> None:
        self.reorders = reorders
        self._has_fixed_lanes = has_fixed_lanes
        self._planes: dict[Value, Sequence[Value]] = {}

    def planes(self, value: Value) -> Sequence[Value]:
        """Two for a complex value. A real one stands for itself."""
        return self._planes[value] if is_split(value.type) else [value]

    def split_inside(self, owner: Operation) -> None:
        for region in owner.regions:
            self._split_region(region)

    def _split_region(self, region: Region) -> None:
        """The old ops and values stay until all their users are gone."""
        if not region.blocks:
            return
        stale = []
        for op in [op for block in reverse_postorder(region) for op in block.ops]:
            if op.name in _PASSING_ON:
                self._pass_on(op)
                stale.append(op)
            elif any(is_split(value.type) for value in (*op.operands, *op.results)):
                self._replace(op)
                stale.append(op)
            else:
                self.split_inside(op)
        for op in reversed(stale):
            if op.name not in _PASSING_ON:
                op.erase()
                continue
            op.erase_results({value.index for value in op.results if is_split(value.type)})
            for block in (block for inner in op.regions for block in inner.blocks):
                block.erase_args([value.index for value in block.args if is_split(value.type)])

    def _pass_on(self, op: Operation) -> None:
        if any(is_split(value.type) for value in op.operands):
            passed = op.group(name := list(op.definition.operands)[-1])
            op.set_group(name, _spread(passed, [value.type for value in passed], self.planes))
        for value in defined_values(op):
            if is_split(value.type):
                add = op.add_result if value.op else value.block.add_arg
                self._planes[value] = [add(plane_type(value.type)) for _ in _PARTS]
        if op.name == "func.func":
            inputs, results = (
                _spread(side, [type for type, _ in side], lambda x: [(plane_type(x[0]), {})] * 2)
                for side in (func.typed_arguments(op), func.typed_results(op))
            )
            func.set_signature(op, inputs, results)
        elif op.name == "func.call":
            op.props.update(arg_attrs=None, res_attrs=None)
        self.split_inside(op)

    def _replace(self, op: Operation) -> None:
        builder = Builder.before(op)
        if op.name == "arith.constant":
            found = [arith.constant(builder, plane) for plane in _constant_planes(op)]
        elif op.name.startswith("complex."):
            found = self._compute(builder, op)
        elif linalg.is_structured(op):
            found = split_structured(builder, op, self)
        else:
            planes = range(1 if op.has(ir.SHAPE_QUERY) else 2)
            found = [value for plane in planes for value in self._move(builder, op, plane)]
        new = iter(found)
        for result in op.results:
            if is_split(result.type):
                self._planes[result] = [next(new), next(new)]
            else:
                result.replace_uses(next(new))

    def _move(self, builder: Builder, op: Operation, plane: int) -> list[Value]:
        mapping = {v: self.planes(v)[plane] for v in op.operands if is_split(v.type)}
        copy = builder.insert(op.clone(mapping))
        for result in copy.results:
            result.type = plane_type(result.type)
        if copy.regions:  # It gives each element, or the padding.
            end = copy.body.terminator
            end.set_operands([Builder.before(end).value(_PARTS[plane], end.operands)])
            self.split_inside(copy)
        return copy.results

    def _compute(self, builder: Builder, op: Operation) -> list[Value]:
        name, type = op.name.removeprefix("complex."), op.result.type
        if name == "constant":
            return [arith.constant(builder, part) for part in op.props["value"].values]
        if name == "create" or (name == "bitcast" and op.operands[0].type is type):
            return [plane for value in op.operands for plane in self.planes(value)]
        parts = ([Scalar(builder, plane) for plane in self.planes(v)] for v in op.operands)
        first, *rest = (Pair(*pair) if len(pair) == 2 else pair[0] for pair in parts)
        found: Pair | Scalar
        if not isinstance(first, Pair):
            found = self._from_bits(first, part_of(type))
        else:
            found = (
                self._to_bits(first, type) if name == "bitcast" else evaluate(name, first, *rest)
            )
        return [part.value for part in found] if isinstance(found, Pair) else [found.value]

    def _from_bits(self, bits: Scalar, part: Type) -> Pair:
        whole, half = bits.unsigned(), ir.IntegerType(ir.bit_width(part))
        return Pair(*(self._resized(x, half).bitcast(part) for x in (whole, whole >> half.width)))

    def _to_bits(self, z: Pair, type: Type) -> Scalar:
        low, high = (self._resized(x.unsigned(), ir.IntegerType(2 * x.width, "u")) for x in z)
        return (low | high << z.x.width).bitcast(type)

    def _resized(self, bits: Scalar, type: ir.IntegerType) -> Scalar:
        found = bits.to(type)
        if self._has_fixed_lanes and max(bits.width, type.width) > 64 and found.value.op:
            found.value.op.attrs[FIXED_LANES] = ir.UNIT
        return found
