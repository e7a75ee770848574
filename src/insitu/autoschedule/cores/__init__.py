"""Kernels for microcontrollers, which have no cache, few registers, and little room for code."""

from __future__ import annotations

from ...schedule.nest import Nest
from ..reductions import reduction_before
from ..steps import Plan, Steps
from .products import plan_product_tile
from .windows import plan_window_tile


def layer_plan(nest: Nest, steps: Steps) -> tuple[Plan, list[Nest]] | None:
    """The kernel of the layer that this op is or ends, and its ops. It stores no padding."""
    if not steps.target.is_bare_metal or not nest.on_tensors:
        return None
    reduction, epilogue = (nest, None) if nest.reductions else (reduction_before(nest), nest)
    if reduction is None:
        return None
    plan = plan_product_tile(reduction, epilogue, steps) or plan_window_tile(
        reduction, epilogue, steps.target
    )
    return plan and (plan, [reduction, *filter(None, [epilogue])])
