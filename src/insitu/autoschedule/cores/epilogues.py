"""The elementwise op that ends a layer, with its constants in the form that is cheapest to load.

    (sum + a[c] + b[c]) * m[c] >> s[c]    =>    t[c] = (a[c] + b[c], m[c], s[c])
                                                (sum + t[c, 0]) * t[c, 1] >> t[c, 2]

One pointer then serves them all, and the sums may start at the bias.
"""

from __future__ import annotations

import numpy as np

from ...analysis.ranges import signed_values
from ...dialects import arith
from ...interpret.values import Array
from ...ir import I32, I64, Operation, Value, VectorType
from ...ir.affine import constant, dim
from ...schedule.nest import Nest, body_ops
from ...schedule.pack import constant_array, constant_behind
from ..groups import loops_across
from .code import Code, Operand, Point, Span, at, renamed, stored

_SIGN_SHIFT = 31
_SCALING = {("arith.extsi", I32), ("arith.muli", I64), ("arith.shrsi", I32)}


def epilogue_loops(nest: Nest, epilogue: Nest) -> dict[int, int]:
    """For each parallel loop of the reduction, the epilogue's."""
    read = epilogue.maps[epilogue.inputs.index(nest.op.result)]
    return loops_across({loop: loop for loop in nest.parallels}, nest.maps[-1], read)


class Epilogue:
    """Points and spans are those of the reduction. A vector has so many `lanes` of channels."""

    def __init__(self, code: Code, reduction: Nest, nest: Nest, along: int, lanes: int) -> None:
        self.code, self.nest, self.along, self.lanes = code, nest, along, lanes
        self.loops = epilogue_loops(reduction, nest)
        self._ops, arguments = body_ops(nest.op), nest.op.body.args
        self._sum = arguments[nest.inputs.index(reduction.op.result)]
        columns: dict[Value, Array] = {
            argument: constant_array(value).ravel()
            for argument, value, map in zip(arguments, nest.inputs, nest.maps)
            if map.dims().intersection(nest.loops) == {self.loops[along]}
            if argument.uses and argument.type is I32
            if constant_behind(value) and value.type.element_count == reduction.sizes[along]
        }
        self._bias: Value | None = None
        while (added := self._added(columns)) is not None:
            (add,) = self._sum.users()
            self._ops.remove(add)
            self._sum, self._bias = add.result, self._bias or added
            if added is not self._bias:
                columns[self._bias] = columns[self._bias] + columns.pop(added)
        self._columns = list(columns)
        if columns:
            table = np.stack(list(columns.values()))
            table = np.pad(table, [(0, 0), (0, -table.shape[1] % lanes)], "edge")
            self._table = stored(nest.op, table.reshape(len(table), -1, lanes).transpose(1, 0, 2))
        scales = _scales(self._ops)
        self._scales = {op: number for number, op in enumerate(scales)}
        if scales:
            self._scale_table = stored(nest.op, np.array([*scales.values()], np.int32))
        for op in scales if lanes > 1 else ():  # Helium has the registers to keep them.
            self._scale(op)

    def _scale(self, op: Operation) -> Value:
        scale = self.code.read(self._scale_table, [constant(self._scales[op])])
        scale = self.code.spread(scale, self.lanes) if self.lanes > 1 else scale
        if op.operands[-1].type is I32:
            return scale
        wide = VectorType((self.lanes,), I64) if self.lanes > 1 else I64
        return self.code.builder.value("arith.extsi", [scale], wide)

    def _added(self, columns: dict[Value, Array]) -> Value | None:
        """A constant for each channel, if the sum goes nowhere but into an addition of that."""
        (add, position), *others = list(self._sum.uses) or [(self.nest.op, 0)]
        if others or add.name != "arith.addi":
            return None
        other = add.operands[1 - position]
        return other if other in columns and len(other.uses) == 1 else None

    def biased(self, total: Value, point: Point, span: Span | None) -> Value:
        """Once for each sum, either before its terms or after them."""
        if self._bias is None:
            return total
        terms = [total, self._column(self._bias, point, span)]
        terms = [self.code.spread(term, span.lanes) for term in terms] if span else terms
        return self.code.builder.value("arith.addi", terms)

    def write(self, total: Value, dest: Value, point: Point, span: Span | None) -> Value:
        """Returns the destination, with what it makes of the biased sum."""
        code, nest, values = self.code, self.nest, {self._sum: total}
        own, lanes = renamed(point, span, self.loops)
        used = {value for op in (*self._ops, nest.op.body.terminator) for value in op.operands}
        for argument, source, map in zip(nest.op.body.args, (*nest.inputs, dest), nest.maps):
            if argument in self._columns and argument in used:
                values[argument] = self._column(argument, point, span)
            elif argument in used and argument is not self._sum:
                values[argument] = Operand(source, map.results).read(code, own, lanes)
        for op in self._ops:
            if op in self._scales:
                given = values | {op.operands[-1]: self._scale(op)}
                code.compute([op], given, own)
                values[op.result] = given[op.result]
            else:
                code.compute([op], values, own)
        (result,) = nest.op.body.terminator.operands
        written = Operand(dest, nest.maps[-1].results)
        return written.write(code, values.get(result, result), own, lanes)

    def _column(self, argument: Value, point: Point, span: Span | None) -> Value:
        lanes, column = self.lanes, self._columns.index(argument)
        place = at([dim(self.along) // lanes, constant(column), constant(0)], point)
        return self.code.read(self._table, place, span and Span(2, lanes, lanes))


def _scales(ops: list[Operation]) -> dict[Operation, int]:
    """The multiplier and the shift, if the layer has one for all its channels. Loaded from a table,
    they leave equal layers the same code, which those then share."""
    found = {
        op: number
        for op in ops
        if op.operands and (op.name, op.operands[-1].type) in _SCALING
        if (number := arith.uniform_int(op.operands[-1])) is not None
        if number != _SIGN_SHIFT and number in signed_values(32)
    }
    return found if [op.name == "arith.shrsi" for op in found] == [False, True] else {}
