"""Evaluates the part of a structured op's body that reads only known operands.

    y[n, c] = (x[n, c] - mean[c]) * rsqrt(var[c] + eps)   =>   (x[n, c] - mean[c]) * factor[c]

Each known scalar of the body is an array over the loops, of size 1 along those that it ignores.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ... import interpret
from ...dialects import arith, linalg
from ...ir import ELEMENTWISE, PURE, AffineMap, Builder, Operation, ShapedType, TensorType, Value
from ...ir.affine import dim
from .knowledge import MOST_TABLE_BYTES, Array, Knowledge, can_be_constant, compact, stored_bytes


class ConstantPart:
    def __init__(self, op: Operation, knowledge: Knowledge) -> None:
        self._op, self._knowledge = op, knowledge
        self._maps = linalg.indexing_maps(op)
        self._sizes = [size or 0 for size in linalg.loop_ranges(op)]
        self._lanes: dict[Value, Array] = {}
        for value, argument, map in zip(linalg.inputs(op), op.body.args, self._maps):
            if knowledge.has(value) and (found := _over_loops(knowledge[value], map)) is not None:
                self._lanes[argument] = found
        self._allowed_bytes = knowledge.allowed_bytes(op, self._lanes.values())
        self._evaluated = {inner for inner in op.body.ops if self._evaluate(inner)}

    def _lookup(self, value: Value) -> Array | None:
        if value in self._lanes or isinstance(value.type, ShapedType):
            return self._lanes.get(value)
        if not self._knowledge.has(value):
            return None
        return self._knowledge[value].reshape([1] * len(self._sizes))

    def _evaluate(self, op: Operation) -> bool:
        if not (op.has(ELEMENTWISE) and op.has(PURE)):
            return False
        operands = [array for array in map(self._lookup, op.operands) if array is not None]
        if len(operands) < len(op.operands) or not all(can_be_constant(v.type) for v in op.results):
            return False
        count = math.prod(np.broadcast_shapes(*(array.shape for array in operands)))
        is_outer_product = count > max(array.size for array in operands)
        may_grow = self._op in self._knowledge.table_makers and count <= MOST_TABLE_BYTES
        if (is_outer_product and not may_grow) or not self._knowledge.affords(count):
            return False
        self._lanes.update(zip(op.results, interpret.evaluate(op, operands)))
        return True

    def results(self) -> list[Array] | None:
        """Those of an op whose whole body is known, and which writes each element once."""
        if (total := self._exact_sum()) is not None:
            return [total]
        op, results = self._op, []
        rest = (inner for inner in op.body.ops[:-1] if inner not in self._evaluated)
        if any(inner.name != "arith.constant" for inner in rest):
            return None
        written = self._maps[len(linalg.inputs(op)) :]
        for result, value, map in zip(op.results, op.body.terminator.operands, written):
            lanes = self._lookup(value)
            if lanes is None or not map.is_permutation or not can_be_constant(result.type):
                return None
            results.append(np.broadcast_to(lanes, self._sizes).transpose(map.positions))
        return results

    def _exact_sum(self) -> Array | None:
        """The result of an op that adds known terms to a known start, if the order cannot matter:
        integers, or the zeros and NaNs of a test for infinite weights."""
        op, (result, *others) = self._op, self._op.body.terminator.operands
        add = result.defined_by("arith.addi", "arith.addf")
        running, written = op.body.args[-1], self._maps[-1]
        if others or add is None or running not in add.operands or written.positions is None:
            return None
        rest = (inner for inner in op.body.ops[:-1] if inner not in self._evaluated)
        if any(inner is not add and inner.name != "arith.constant" for inner in rest):
            return None
        terms, kept = self._lookup(add.operands[add.operands[0] is running]), written.positions
        reduced = tuple(loop for loop in range(len(self._sizes)) if loop not in kept)
        if terms is None or list(terms.shape) != self._sizes or len(set(kept)) < len(kept):
            return None
        if not reduced or terms.dtype == bool or not self._knowledge.has(start := op.operands[-1]):
            return None
        order = [sorted(kept).index(loop) for loop in kept]
        if add.name == "arith.addi":
            sums = np.asarray(terms.sum(reduced, np.int64)).transpose(order)
        elif ((terms == 0) | np.isnan(terms)).all():
            sums = np.asarray(terms.astype(float).sum(reduced, initial=-0.0)).transpose(order)
        else:
            return None
        return interpret.evaluate(add, [self._knowledge[start], sums.astype(terms.dtype)])[0]

    def is_too_large(self, results: Sequence[Array]) -> bool:
        return stored_bytes(results) > self._allowed_bytes

    def is_worth_storing(self, results: Sequence[Array]) -> bool:
        if self._op.name == "linalg.fill" or any(compact(a).size < a.size for a in results):
            return False
        fits = not self.is_too_large(results)
        return fits and self._knowledge.affords(sum(array.size for array in results))

    def _widenings(self) -> set[Operation]:
        """Those of the factors of a product. Integer kernels take narrow operands."""
        products = (op for op in self._op.body.ops if op.name == "arith.muli")
        factors = [x for op in products if op not in self._evaluated for x in op.operands]
        return {op for x in factors if (op := x.defined_by(*arith.INTEGER_EXTENSIONS))}

    def hoist(self) -> Operation:
        """Make inputs of what was evaluated. Returns what then stands for the op."""
        op, evaluated = self._op, self._evaluated - self._widenings()
        if op.name != "linalg.generic" or not evaluated:
            return op
        live = [v for v in self._lanes if any(user not in evaluated for user in v.users())]
        live = [value for value in live if value.op is None or value.op in evaluated]
        factors = [value for value in live if value.op is not None]
        count = len(linalg.inputs(op))
        kept = [a.index for a in op.body.args[:count] if a not in self._lanes or a in live]
        maps = [self._maps[position] for position in kept]
        sized = {
            e.value for m in (*maps, *self._maps[count:]) for e in m.results if e.kind == "dim"
        }
        too_large = stored_bytes(self._lanes[value] for value in live) > self._allowed_bytes
        if too_large or len(sized) < len(self._sizes):
            return op

        builder, inputs = Builder.before(op), [op.operands[position] for position in kept]
        arguments, mapping = [op.body.args[position] for position in kept], {}
        for value in factors:
            lanes = self._lanes[value]
            loops = [loop for loop, size in enumerate(lanes.shape) if size > 1]
            type = TensorType(lanes.squeeze().shape, value.type) if loops else value.type
            constant = arith.constant(builder, interpret.to_attribute(lanes.squeeze(), type))
            if loops:
                inputs.append(constant)
                arguments.append(value)
                maps.append(AffineMap(len(self._sizes), 0, map(dim, loops)))
            else:
                mapping[value] = constant

        def body(inner: Builder, elements: list[Value]) -> list[Value]:
            mapping.update(zip([*arguments, *op.body.args[count:]], elements))
            for old in op.body.ops[:-1]:
                if old not in evaluated:
                    inner.insert(old.clone(mapping))
            return [mapping.get(value, value) for value in op.body.terminator.operands]

        maps += self._maps[count:]
        iterators = linalg.iterator_types(op)
        new = linalg.build_generic(builder, inputs, linalg.outputs(op), maps, iterators, body)
        new.attrs.update(op.attrs)
        self._knowledge.retire(op, new.results)
        return new


def _over_loops(array: Array, map: AffineMap) -> Array | None:
    """A view, if each axis is indexed by a constant or by a loop of its own."""
    loops = [expr.value for expr in map.results if expr.kind == "dim"]
    fixed = [expr for expr in map.results if expr.is_constant]
    if len(set(loops)) + len(fixed) < len(map.results):
        return None
    index = [expr.value if expr.is_constant else slice(None) for expr in map.results]
    ordered = compact(array[(*index, ...)]).transpose(np.argsort(loops).tolist())
    return np.expand_dims(ordered, [loop for loop in range(map.dim_count) if loop not in loops])
