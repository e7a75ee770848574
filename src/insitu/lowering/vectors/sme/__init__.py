"""Vector code for Arm SME: tiles, their places in ZA, and streaming mode."""

from __future__ import annotations

from ....dialects import arm_sme, func
from ....ir import Operation
from ....ir.dominance import reverse_postorder
from ....ir.rewrite import rewrite_op
from ....simplify import remove_dead_code
from ....targets import Target
from ..matching import has_dense_rows
from .allocation import allocate_tiles
from .boundaries import pass_tiles_in_memory
from .lowering import Lowering, needs_length
from .nodes import is_expression, needs_tiles
from .raising import AS_VECTOR_OPS, print_by_rows
from .recovery import recover_tiles
from .streaming import enter_streaming_mode

__all__ = ["lower_to_sme", "needs_length", "prepare_tiles", "recover_tiles", "replace_tile_ops"]


def replace_tile_ops(root: Operation, target: Target | None) -> None:
    """Leave only the arm_sme ops that are instructions of the target, and print tiles by rows."""
    for op in root.walk():
        if op.name.startswith("arm_sme.") and not (target and _is_instruction(op, target)):
            rewrite_op(op, AS_VECTOR_OPS)
        elif op.name == "vector.print" and op.operands and arm_sme.is_tile(op.operands[0].type):
            print_by_rows(op)


def _is_instruction(op: Operation, target: Target) -> bool:
    if op.name in arm_sme.PRODUCTS:
        return target.has(arm_sme.feature_for(op.name, op.operands[0].type.element) or "")
    if op.name.endswith("_tile_slice") and "base" in op.definition.operands:
        return target.has("sme") and has_dense_rows(op.operand("base").type)
    composite = ("arm_sme.tile_load", "arm_sme.tile_store", "arm_sme.streaming_vl")
    return target.has("sme") and op.name not in composite


def prepare_tiles(module: Operation, target: Target) -> None:
    """Makes vector ops, so it runs before those are lowered."""
    replace_tile_ops(module, target)
    for function in filter(_has_tiles, func.functions(module)):
        pass_tiles_in_memory(function)


def lower_to_sme(module: Operation, target: Target, strict_fp: bool) -> None:
    """For code on buffers, whose control flow is scf and cf, and whose transfers are plain."""
    for function in filter(_has_tiles, func.functions(module)):
        for op in function.walk():
            if op.name == "vector.print" and op.operands and is_expression(op.operands[0].type):
                print_by_rows(op)
        Lowering(target, strict_fp).run(_dominators_first(function, []))
        remove_dead_code(function)
        allocate_tiles(function)
    addressed = {op.props["value"] for op in module.walk() if op.name == "func.constant"}
    for function in func.functions(module):
        if not func.is_external(function):
            enter_streaming_mode(function, addressed)


def _has_tiles(function: Operation) -> bool:
    types = {value.type for op in function.walk() for value in (*op.operands, *op.results)}
    return any(map(needs_tiles, (*types, *func.signature(function).inputs)))


def _dominators_first(op: Operation, found: list[Operation]) -> list[Operation]:
    for region in op.regions:
        for block in reverse_postorder(region) if region.blocks else ():
            for inner in block.ops:
                found.append(inner)
                _dominators_first(inner, found)
    return found
