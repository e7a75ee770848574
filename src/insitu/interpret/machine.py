"""Runs blocks and calls. A call suspends its caller, so depth costs no Python stack."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterable, Sequence
from typing import Any, NamedTuple, TextIO

from ..dialects.common.slices import merge
from ..errors import CompileError, ExecutionError, InsituError
from ..ir import (
    INDEX,
    TERMINATOR,
    BaseTensorType,
    Block,
    Operation,
    Region,
    TensorType,
    Type,
    Value,
)
from .memory import Allocation, Memory, Statistics
from .rules import Fault, Rule, Unsupported, find_rule
from .values import shape_of

MAX_CALL_DEPTH = 100_000
_WORK_OF_A_STEP = 1024  # NumPy computes about this many elements while Python runs one op.


class Call(NamedTuple):
    """What a rule yields to have a function run. It is sent the results."""

    function: Operation
    args: list[Any]


Run = Generator[Call, list[Any], list[Any]]


class _Step(NamedTuple):
    op: Operation
    rule: Rule
    dying: list[Value]


class Machine:
    """The state of one run."""

    def __init__(
        self, vscale: int = 1, stdout: TextIO | None = None, statistics: Statistics | None = None
    ) -> None:
        self.vscale = vscale
        self.stdout = stdout  # None stands for `sys.stdout`, as it does in `print`.
        self.memory = Memory(vscale, statistics or Statistics())
        self.globals: dict[Operation, Any] = {}  # The buffer or the value of each.
        self.plans: dict[Block, list[_Step]] = {}
        self.allowance: int | None = None  # The work that is left, in elements.

    def write(self, text: str) -> None:
        print(text, end="", file=self.stdout)

    def finish(self, run: Run) -> list[Any]:
        """Drive `run` and all that it calls."""
        stack = [run]
        reply: Any = None
        while stack:
            try:
                call = stack[-1].send(reply)
            except StopIteration as done:
                stack.pop()
                reply = done.value
                continue
            if len(stack) > MAX_CALL_DEPTH:
                stack[-1].throw(Fault(f"nests calls more than {MAX_CALL_DEPTH} deep"))
            stack.append(Frame(self).run_scope(*call))
            reply = None
        return list(reply)


class Frame(dict[Value, Any]):
    """The values of one call of a function."""

    __slots__ = ("loop_indices", "machine", "stack")

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.stack: list[Allocation] = []
        self.loop_indices: dict[Block, Sequence[Any]] = {}  # For the bodies of structured ops.

    def operands(self, op: Operation) -> list[Any]:
        return [self[value] for value in op.operands]

    def operand(self, op: Operation, name: str) -> Any:
        """The operand of that name, or None if it is optional and absent."""
        value = op.optional(name)
        return None if value is None else self[value]

    def group(self, op: Operation, name: str) -> list[Any]:
        return [self[value] for value in op.group(name)]

    def ints(self, indices: Iterable[int | Value]) -> list[int]:
        return [int(self[index]) if isinstance(index, Value) else index for index in indices]

    def mixed(self, op: Operation, group: str, static: str) -> list[int]:
        """A list whose constants are in a property, and whose other entries are operands."""
        return self.ints(merge(op.props[static], op.group(group)))

    def result_shape(self, op: Operation) -> tuple[int, ...]:
        return self.static_shape(op.results[0].type)

    def static_shape(self, type: Type) -> tuple[int, ...]:
        """Of a type without dynamic sizes, which may have scalable ones."""
        return shape_of(type, vscale=self.machine.vscale)

    def run_block(self, block: Block, args: Sequence[Any] = ()) -> Run:
        """Returns the terminator's operands, or what its rule returns if it has one."""
        plan = self.machine.plans.get(block)
        if plan is None:
            plan = self.machine.plans[block] = _plan(block)
        self.update(zip(block.args, args))
        results: list[Any] = []
        for op, rule, dying in plan:
            try:
                if self.machine.allowance is not None:
                    self.machine.allowance -= self._work_of(op)
                    if self.machine.allowance < 0:
                        raise Fault("takes more work than it is allowed")
                results = rule.apply(op, self)
                if rule.is_generator:
                    results = yield from results
            except (Fault, Unsupported, MemoryError) as error:
                raise located(error, op) from None
            self.update(zip(op.results, results))
            for value in dying:
                del self[value]
        return results

    def _work_of(self, op: Operation) -> int:
        """The elements that it makes. Open sizes count where a tensor of them is first made."""
        is_sized = op.name == "tensor.empty"
        given = math.prod(int(self[v]) for v in op.operands if is_sized and v.type is INDEX)
        shapes = (result.type.shape for result in op.results if isinstance(result.type, TensorType))
        made = sum(math.prod(size for size in shape if size is not None) for shape in shapes)
        return _WORK_OF_A_STEP + abs(given) * made

    def run_region(self, region: Region, args: Sequence[Any] = ()) -> Run:
        """Follows branches, whose rules return the next block and then its arguments."""
        if not region.blocks:  # An `else` that is left out.
            return []
        block = region.blocks[0]
        while block.successors:
            block, *args = yield from self.run_block(block, args)
        return (yield from self.run_block(block, args))

    def run_scope(self, op: Operation, args: Sequence[Any] = ()) -> Run:
        """Run the region of an op at whose end stack buffers die."""
        outer, self.stack = self.stack, []
        results = yield from self.run_region(op.regions[0], args)
        for allocation in self.stack:
            allocation.ended_by = op
        self.stack = outer
        return results


def located(error: Fault | Unsupported | MemoryError, op: Operation) -> InsituError:
    if isinstance(error, MemoryError):
        return ExecutionError(f"'{op.name}' op runs out of memory", op.loc)
    kind = ExecutionError if isinstance(error, Fault) else CompileError
    return kind(f"'{op.name}' op {error.message}", op.loc, error.notes)


def rule_for(op: Operation) -> Rule:
    return find_rule(op.name) or (_PASS_ON if op.has(TERMINATOR) else _REFUSE)


def _refuse(op: Operation, frame: Frame) -> list[Any]:
    raise Unsupported("cannot be interpreted")


_PASS_ON = Rule(lambda op, frame: frame.operands(op), is_generator=False, lanewise=True)
_REFUSE = Rule(_refuse, is_generator=False, lanewise=False)


def _plan(block: Block) -> list[_Step]:
    """Each op's rule, and the tensors to drop after it so that a long model stays small."""
    steps = {op: _Step(op, rule_for(op), []) for op in block.ops}
    for op in steps:
        for result in op.results:
            if isinstance(result.type, BaseTensorType):
                users = result.users() or [op]
                if all(user.parent is block for user in users):
                    steps[max(users, key=lambda user: user.order)].dying.append(result)
    return list(steps.values())
