"""`scf.forall` and `scf.parallel`, run in order."""

from __future__ import annotations

from ..dialects import scf
from ..dialects.scf.nests import build_nest
from ..ir import Builder, Operation, Value
from ..ir.bodies import move_body
from ..ir.rewrite import Rules


def _forall(builder: Builder, op: Operation) -> list[Value] | None:
    def body(inner: Builder, point: list[Value], carried: list[Value]) -> list[Value]:
        return move_body(inner, op.body, point)

    # Shared outputs are tensors, which bufferization has to turn into buffers first.
    return None if op.results else list(build_nest(builder, *scf.forall_bounds(op), [], body))


def _parallel(builder: Builder, op: Operation) -> list[Value]:
    def body(inner: Builder, point: list[Value], totals: list[Value]) -> list[Value]:
        reductions = [region.take() for region in op.body.terminator.regions]
        values = move_body(inner, op.body, point)
        return [
            move_body(inner, region.blocks[0], pair)[0]
            for region, pair in zip(reductions, zip(totals, values))
        ]

    lowers, uppers, steps, inits = map(op.group, op.definition.operands)
    return list(build_nest(builder, lowers, uppers, steps, inits, body))


LOWERINGS: Rules = {"scf.forall": _forall, "scf.parallel": _parallel}
