"""The cycles that a loop over single elements takes, as it stands or in lockstep."""

from __future__ import annotations

from ...analysis.dependences import Dependences, access_of, accesses_in
from ...ir import INDEX, Operation, byte_size
from ...ir.bodies import inner_ops
from ...schedule.nests.lockstep import Lockstep, Pattern, varying_in, walk_of
from ...schedule.nests.sums import recurrent_loads
from ...targets import Costs, Target
from ..cost_model import instructions
from ..likely import TYPICAL_SIZE

_NEAR = 4  # Elements.


def likely_trips(loop: Operation, dependences: Dependences) -> float:
    """Of a triangular loop, the mean."""
    lower, upper, step = dependences.bounds(loop)
    most = dependences.prover.most(upper - lower)
    span = (
        TYPICAL_SIZE
        if most is None
        else (most + max(dependences.prover.least(upper - lower) or 0, 0)) / 2
    )
    return max(span, 0) / max(step.as_constant or 1, 1)


def lane_count(lockstep: Lockstep, target: Target) -> int:
    types = [value.type for value in lockstep.varying if value.type is not INDEX]
    types += [access.buffer.type.element for access in accesses_in(lockstep.loop)]
    return target.vector_bits // 8 // max(map(byte_size, types), default=8)


def jumps(inner: Operation, along: Operation, dependences: Dependences) -> int:
    """How many accesses of a loop go to another row from one trip of another loop to the next."""
    varying, count = varying_in(along), 0
    for access in accesses_in(inner):
        if walk_of(access, along, varying, dependences).pattern is Pattern.SCATTERED:
            slopes = dependences.slopes(access, along, varying)
            count += not slopes or any(slopes[:-1]) or abs(slopes[-1]) > _NEAR
    return count


def op_cycles(op: Operation, costs: Costs) -> float:
    """For one scalar, or one register. Indices are computed beside the vector pipes."""
    if access := access_of(op):
        return 1 if access.writes else 1 / costs.load_ports
    is_index = op.results and op.results[0].type is INDEX
    return 0 if is_index else instructions(op, costs) / costs.issue_width


def chain_cycles(loop: Operation, dependences: Dependences, costs: Costs) -> float:
    """What a trip waits for the one before it."""
    if recurrent_loads(loop, dependences):
        return 2 * costs.latency
    return costs.latency if loop.results else 0


def step_cycles(
    op: Operation, lockstep: Lockstep, width: int, dependences: Dependences, target: Target
) -> float:
    """For one run of the op's regions on `width` lanes."""
    costs, total = target.costs, 0.0
    registers = width / lane_count(lockstep, target)
    for inner in inner_ops(op):
        each = op_cycles(inner, costs)
        if inner.regions:
            each = step_cycles(inner, lockstep, width, dependences, target)
            total += each * (likely_trips(inner, dependences) if inner.name == "scf.for" else 1)
        elif inner in lockstep.walks and lockstep.walks[inner].pattern is Pattern.SCATTERED:
            total += width * (each + costs.transposed_element)
        elif inner in lockstep.walks and lockstep.walks[inner].pattern is Pattern.STRIDED:
            total += registers * (each + 1) * lockstep.walks[inner].stride  # With a shuffle.
        elif inner in lockstep.masked:
            total += registers * each * (1 if target.has_masks else costs.store)
        else:
            total += each * (1 if lockstep.varying.isdisjoint(inner.operands) else registers)
    if op.name != "scf.for":
        return total
    return max(total + costs.loop_overhead, chain_cycles(op, dependences, costs))
