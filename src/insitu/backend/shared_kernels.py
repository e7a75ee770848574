"""Gives equal loop nests one function, so that each is translated, optimized and stored once.

It is the last step before code generation. By then the weights are packed and the arena is planned,
so the nests of equal layers differ only in their buffers, and in a few scales and zero points.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from ..analysis.accesses import is_buffer
from ..analysis.calls import call_graph
from ..analysis.effects import is_speculatable, own_effects
from ..autoschedule.cycles import Cycles
from ..dialects import func
from ..dialects.arm_sme import NEW_ZA
from ..dialects.common.slices import constant_int
from ..dialects.insitu import COUNT, IN_BOUNDS, MARK
from ..dialects.vector.lengths import holds_scalable, recorded_vscale
from ..ir import (
    CALL,
    CAST,
    LOOP,
    ON_HEAP,
    PURE,
    UNIT,
    VIEW,
    Builder,
    FloatType,
    IntegerType,
    MemRefType,
    Operation,
    Type,
    Value,
    byte_size,
)
from ..ir.bodies import inner_ops
from ..ir.symbols import lookup
from ..lowering.threads.outlining import is_remade
from ..lowering.threads.stage import has_vector_state
from ..lowering.vectors.hardware import sets_length
from ..lowering.vectors.sme.streaming import mark_streaming, uses_tiles
from ..simplify.sharing import Fragment, Policy, equal_fragments, fragment_of, share
from .lowered import Lowered

_MOST_LEVELS = 3  # Of loops around a kernel. Each level reads the code once more.
_MOST_INPUTS = 64
_LEAST_WORK = 64  # A call does not slow a kernel that takes this many times as long.
_SAVING_ZA = 256  # Cycles. A caller that has tiles of its own stores and loads each row of ZA.
_CHECKED = (IN_BOUNDS, "math.ipowi")  # Pure, and yet they may end the run.
_ROOTS = ("memref.view", "memref.get_global")
# With any other op, a number that is known may make for better instructions.
_ANY_FLOAT = {"arith.addf", "arith.subf", "arith.mulf", "math.fma", "arith.cmpf", "arith.select"}
_ANY_INTEGER = {"arith.addi", "arith.subi"}


def share_kernels(lowered: Lowered) -> None:
    module = lowered.module
    graph, cycles = call_graph(module), Cycles(lowered.target)
    level = [f for f in graph if not func.is_external(f) and recorded_vscale(f) is None]
    called = {callee for callees in graph.values() for callee in callees}
    apart = {argument for function in level for argument in _marked_unaliased(function)}
    for entry in lowered.entries:
        if entry.function not in called:
            apart.update(entry.function.body.args[position] for position in entry.unaliased)
    cached_ops = lowered.target.costs.cached_ops
    crowded = {function for function in level if len(function.walk()) > cached_ops}
    numbers, streaming = itertools.count(), set[Operation | None]()
    for _ in range(0 if sets_length(module) else _MOST_LEVELS):
        nests = [op for outer in level for op in inner_ops(outer) if op.regions]
        candidates, factors = _candidates(nests), set[Operation]()
        for nest in candidates:
            _hoist_roots(nest)
            factors |= _factors(nest)
        policy = _policy(factors)
        for group in _equal_nests(candidates, policy):
            if _repays_calls(group, cycles, crowded) and all(map(_can_call, group)):
                host = group[0].ops[0].ancestor_in(module.body)
                assert host is not None
                function, calls = share(group, host, f"kernel.{next(numbers)}", policy)
                if _streams(host):
                    mark_streaming(function)
                    streaming.update(call.ancestor_in(module.body) for call in calls)
                _mark_unaliased(function, calls, apart)
                apart.update(_marked_unaliased(function))
                nests += [op for op in inner_ops(function) if op.regions]
        # Within a nest, tiles are live in ZA.
        level = [nest for nest in nests if nest.parent and not _streams(nest)]
    for function in filter(None, streaming):
        if not uses_tiles(function):
            function.attrs.pop(NEW_ZA, None)


def _streams(op: Operation) -> bool:
    return any(map(has_vector_state, (op, *op.ancestors())))


def _equal_nests(nests: Sequence[Operation], policy: Policy) -> Iterator[list[Fragment]]:
    """Equal ops are other instructions in SME's streaming mode."""
    for _, alike in itertools.groupby(sorted(nests, key=_streams), _streams):
        yield from equal_fragments(fragment_of([nest], policy) for nest in alike)


def _candidates(nests: Sequence[Operation]) -> list[Operation]:
    """The nests that may have an equal. Comparing the names of their ops rules out most."""
    outlines: dict[Operation, Hashable] = {}
    for nest in nests:
        ops = nest.walk() if nest.has(LOOP) and not nest.results else []
        if ops and not any(op.has(CALL) for op in ops):
            outlines[nest] = tuple(op.name for op in ops if op.regions or not op.has(PURE))
    counts = Counter(outlines.values())
    return [nest for nest, outline in outlines.items() if counts[outline] > 1]


def _hoist_roots(nest: Operation) -> None:
    """Move its views of the arena and its globals before it, so that they become inputs."""
    for op in nest.walk():
        if op.name in _ROOTS:
            own = [value for value in op.operands if nest.defines(value)]
            if all(constant_int(value) is not None for value in own):
                copies: dict[Value, Value] = {}
                for constant in filter(None, (value.op for value in own)):
                    Builder.before(nest).insert(constant.clone(copies))
                op.replace_with(Builder.before(nest).insert(op.clone(copies)).results)


def _factors(nest: Operation) -> set[Operation]:
    """The ops that compute factors. Dot instructions have been chosen by the ranges of those."""
    found = set[Operation]()
    for op in reversed(nest.walk()):
        if op in found or op.name == "vector.contract":
            operands = op.operands if op in found else op.operands[:2]
            found.update(filter(None, (value.op for value in operands)))
    return found


def _policy(factors: set[Operation]) -> Policy:
    def may_vary(op: Operation, number: Value) -> bool:
        if op.name in (MARK, COUNT):
            return op.props.get("how") != "call"  # That calls a function with its number's name.
        if isinstance(element := number.type.element, FloatType):
            return op.name in _ANY_FLOAT
        return isinstance(element, IntegerType) and op.name in _ANY_INTEGER and op not in factors

    return Policy(_is_repeated, may_vary, _may_fail)


def _is_repeated(value: Value) -> bool:
    """Constants, views and integers: all of which code generation may want to know more."""
    op = value.op
    if op is None or op.regions or len(op.results) > 1 or op.name in _ROOTS:
        return False
    if op.name.startswith("arm_sme."):
        return False
    if is_buffer(value):
        return op.has(VIEW) and op.has(PURE) and not _may_fail(op)
    is_float = isinstance(value.type.element, FloatType)
    is_computed = is_float and bool(op.operands) and op.name != "vector.broadcast"
    return op.has(PURE) and not is_computed and not _may_fail(op)


def _may_fail(op: Operation) -> bool:
    if op.name == "memref.copy" or op.has(CAST):
        return not all(value.type.is_static for value in op.operands)
    if op.name == "scf.for":
        return not is_remade(op.operands[2])
    if op.regions or op.has(VIEW) or op.name in ("memref.prefetch", MARK, COUNT):
        return False
    if op.name.startswith(("arith.", "index.")):
        return not is_speculatable(op)
    effects = own_effects(op)
    return effects.unknown or bool(effects.frees) or op.has(ON_HEAP) or op.name in _CHECKED


def _repays_calls(group: Sequence[Fragment], cycles: Cycles, crowded: set[Operation]) -> bool:
    first = group[0]
    if len(group) < 2 or len(first.inside) <= len(first.inputs):
        return False
    call = cycles.target.costs.inner_call + len(first.inputs)
    if _streams(first.ops[0]):
        return cycles(first.ops[0]) >= _LEAST_WORK * (call + _SAVING_ZA)
    is_long = cycles(first.ops[0]) >= _LEAST_WORK * call
    # In a function that outgrows the instruction cache, one shared copy saves fetching each nest.
    return is_long or all(fragment.ops[0].parent_op in crowded for fragment in group)


def _can_call(fragment: Fragment) -> bool:
    """What is on the stack stays in registers only while its address goes nowhere."""
    return len(fragment.inputs) <= _MOST_INPUTS and not any(
        value.defined_by("memref.alloca") or holds_scalable(value.type) for value in fragment.inputs
    )


class _Extent(NamedTuple):
    """Where a buffer lies. `owner` is an argument that overlaps no other, or None if unknown."""

    owner: Value | None
    start: int = 0
    end: float = float("inf")

    def may_overlap(self, other: _Extent) -> bool:
        if self.owner is None or other.owner is None:
            return True
        return self.owner is other.owner and self.start < other.end and other.start < self.end


def _mark_unaliased(function: Operation, calls: Sequence[Operation], apart: set[Value]) -> None:
    """LLVM knew where these buffers came from, and still has to move loads past stores."""
    buffers = [argument.index for argument in function.body.args if is_buffer(argument)]
    unaliased = set(buffers)
    for call in calls:
        given = {at: call.operands[at] for at in buffers if not _is_weight(call.operands[at])}
        extents = {at: _extent(value, apart) for at, value in given.items()}
        for (left, one), (right, other) in itertools.combinations(extents.items(), 2):
            if one.may_overlap(other):
                unaliased -= {left, right}
    if all(map(_reaches_only_its_operands, function.walk()[1:])):
        inputs: list[tuple[Type, func.Attributes]] = [
            (argument.type, {"llvm.noalias": UNIT} if argument.index in unaliased else {})
            for argument in function.body.args
        ]
        func.set_signature(function, inputs, [])


def _marked_unaliased(function: Operation) -> list[Value]:
    marks = zip(function.body.args, func.argument_attributes(function))
    return [argument for argument, attributes in marks if "llvm.noalias" in attributes]


def _reaches_only_its_operands(op: Operation) -> bool:
    """A buffer that comes from anywhere else may be one of the arguments."""
    if op.regions or not any(map(is_buffer, op.results)):
        return True
    return op.has(VIEW) or op.name in ("memref.view", "memref.alloca")


def _is_weight(buffer: Value) -> bool:
    op = buffer.defined_by("memref.get_global")
    definition = op and lookup(op, op.props["name"])
    return bool(definition and definition.props["constant"])


def _extent(buffer: Value, apart: set[Value]) -> _Extent:
    if view := buffer.defined_by("memref.view"):
        type, start = buffer.type, constant_int(view.operand("byte_shift"))
        whole = _extent(view.operands[0], apart)
        is_plain = isinstance(type, MemRefType) and isinstance(
            type.element, FloatType | IntegerType
        )
        if (
            start is None
            or view.operands[0] is not whole.owner
            or not (is_plain and type.is_static)
        ):
            return whole
        return _Extent(whole.owner, start, start + type.element_count * byte_size(type.element))
    return _Extent(buffer if buffer in apart else None)
