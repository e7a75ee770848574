"""A block as a sequence of layers, with the bytes that are live between them.

A layer is an op whose result is stored. A kernel and its fill are in the layer of their epilogue.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from ..analysis.dying import is_read_only
from ..dialects import func, linalg
from ..ir import VIEW, Block, Operation, Value
from ..ir.symbols import is_public
from ..schedule.moves import is_uniform_pad
from ..schedule.nest import Nest, linear, plain_axes
from .destinations import filler_of
from .footprint import MOST_VIEWS, is_fused_into, is_operand_of, size_in_bytes, storage_of
from .steps import Steps


def _is_inner(op: Operation) -> bool:
    """Whether its result stays in the registers of its user."""
    if not linalg.is_structured(op) or len(op.results) != 1 or len(op.result.uses) != 1:
        return False
    ((user, position),) = op.result.uses
    if user.parent is not op.parent:
        return False
    if is_operand_of("outputs", user, position):
        return filler_of(op.result) is not None
    return is_fused_into(op, user)


def _behind(value: Value) -> Value:
    """The stored tensor that a view or a pad shows."""
    for _ in range(MOST_VIEWS):
        if (op := (value := storage_of(value)).op) is None or not is_uniform_pad(op):
            break
        value = op.operands[0]
    return value


def _is_stored(op: Operation) -> bool:
    is_free = op.has(VIEW) or op.name in ("tensor.empty", "arith.constant") or is_uniform_pad(op)
    return any(map(size_in_bytes, op.results)) and not is_free


def _is_returned(value: Value) -> bool:
    return any(user.name == "func.return" for user, _ in value.uses)


class Layers:
    def __init__(self, block: Block, loops: Mapping[Operation, int], steps: Steps) -> None:
        """A sum over the rows, whose loop is among `loops`, is a layer apart from its epilogue."""
        self.steps, self.target, self.loops = steps, steps.target, loops
        sums = {op for op, loop in loops.items() if loop in Nest(op).reductions}
        self.inner = set(filter(_is_inner, block.ops)) - sums
        self.structured = list(filter(linalg.is_structured, block.ops))
        self.ops = [op for op in block.ops if _is_stored(op) and op not in self.inner]
        self._start = {value: i for i, op in enumerate(self.ops) for value in op.results}
        function = func.function_taking(block.args[0]) if block.args else None
        if function and steps.io_in_arena and is_public(function):
            self._start |= dict.fromkeys(block.args, -1)
        elif not steps.io_in_arena:
            self._start = {v: i for v, i in self._start.items() if not _is_returned(v)}
        self.end = dict(self._start)  # For each tensor in the arena, the last layer that needs it.
        index, layers = 0, set(self.ops)
        for op in block.ops:
            if op in layers or not (any(map(size_in_bytes, op.results))):
                operands = (v for p in self._parts(op) for each in p.walk() for v in each.operands)
                self.end |= {v: index for v in map(_behind, operands) if v in self.end}
                index += op in layers
        self.sizes = {value: size_in_bytes(value) for value in self._start}
        changes = [0] * (len(self.ops) + 2)
        for value, start in self._start.items():
            changes[start + 1] += self.sizes[value]
            changes[self.end[value] + 1] -= self.sizes[value]
        self.live = list(itertools.accumulate(changes))  # The bytes as each layer starts.

    def _parts(self, layer: Operation) -> list[Operation]:
        parts = [layer]
        for part in parts:
            parts += [v.op for v in part.operands if v.op and v.op in self.inner]
        return parts

    def made(self, index: int) -> int:
        return sum(self.sizes.get(value, 0) for value in self.ops[index].results)

    def may_overwrite(self, value: Value, op: Operation) -> bool:
        """For a tensor that dies there. What is returned has a place of its own."""
        is_state = value.op is None and not is_read_only(value)
        return value in self.end and not is_state and not _is_returned(op.result)

    def updated(self, index: int) -> Value | None:
        """The input over which the layer writes element by element."""
        op = self.ops[index]
        if not linalg.is_structured(op) or len(op.results) != 1 or (nest := Nest(op)).reductions:
            return None
        windows = {_behind(v) for part in self._parts(op)[1:] for v in part.operands}
        for value, map in zip(op.operands, nest.maps):
            is_alike = value.type is op.result.type and map is nest.maps[-1]
            is_free = value.op and self.end.get(value) == index and value not in windows
            if is_alike and is_free and self.may_overwrite(value, op):
                return value
        return None

    def padding(self, index: int) -> tuple[int, list[Value]]:
        """The bytes of the layer's padded inputs, less those of the tensors that are computed
        into them; and those tensors. The kernels of microcontrollers store no padding."""
        operands = (value for part in self._parts(self.ops[index]) for value in part.operands)
        pads = [value.op for value in operands if value.op and is_uniform_pad(value.op)]
        if self.target.is_bare_metal:
            return 0, []
        sources = (pad.operands[0] for pad in pads)
        inside = [value for value in sources if value.op and len(value.uses) == 1]
        inside = [value for value in inside if value in self.end]
        return sum(size_in_bytes(p.result) for p in pads) - sum(map(size_in_bytes, inside)), inside


def row_loops(block: Block) -> dict[Operation, int]:
    """The loop along the rows of each op that has a sliding window, or comes after one."""
    loops: dict[Operation, int] = {}
    axes: dict[Value, int] = {}
    for op in block.ops:
        if not linalg.is_structured(op) or len(op.results) != 1:
            continue
        nest = Nest(op)
        windows, followed = [], []
        for value, map in zip(nest.inputs, nest.maps):
            source = value.op.operands[0] if value.op and is_uniform_pad(value.op) else value
            for axis, expr in enumerate(map.results):
                steps, _ = linear(expr) or ({}, 0)
                moving = [loop for loop in steps if nest.sizes[loop] != 1]
                windows += [i for i in moving if len(moving) > 1 and i in nest.parallels]
                followed += moving if axes.get(source) == axis else []
        if found := sorted(followed, key=nest.reductions.__contains__) + windows:
            loops[op] = found[0]
            if (axis := plain_axes(nest.maps[-1]).get(found[0], -1)) >= 0:
                axes[op.result] = axis
    return loops
