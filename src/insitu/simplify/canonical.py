"""Canonicalization: dead code removal and the rules of `folds`, until nothing changes."""

from __future__ import annotations

import importlib
from functools import cache

from ..ir import ISOLATED, Operation
from ..ir.rewrite import RuleSet
from .blocks import simplify_blocks, splice_regions
from .dead_code import remove_dead_code
from .driver import apply_rules
from .folds.bufferization import already_bufferized, fold_snapshots
from .folds.constants import ON_TENSORS

# Each module has a table `RULES`. Where several have rules for one op, earlier ones go first.
_FOLDS = (
    *("constants", "scalars", "indices", "sizes"),
    *("casts", "slices", "reshapes", "tensors", "memrefs", "bufferization", "structured"),
    *("vectors", "transfers", "loops", "conditions"),
)


@cache
def _rules(fold_tensors: bool) -> RuleSet:
    tables = [importlib.import_module(f"{__package__}.folds.{name}").RULES for name in _FOLDS]
    return RuleSet.union([ON_TENSORS, *tables] if fold_tensors else tables)


def canonicalize(
    op: Operation, fold_tensors: bool = True, max_rounds: int = 10, simplify_regions: bool = True
) -> bool:
    """Simplify everything inside `op`, and say whether the rounds were enough.

    Without `fold_tensors`, no op is evaluated on constant tensors. A round applies the rules to a
    fixed point, so a further one is needed only after a simplification of whole regions.
    """
    rules, retired = _rules(fold_tensors), already_bufferized(op)
    converged = True
    for unit in _units(op):
        for _ in range(max_rounds):
            changed = simplify_regions and _simplify_regions(unit)
            changed |= fold_snapshots(unit)
            if not apply_rules(unit, rules, retired) and not changed:
                break
        else:
            converged = False
    return converged


def _units(op: Operation) -> list[Operation]:
    """The parts that can be simplified apart, so that finished ones are not visited again."""
    if op.name != "builtin.module" or any(inner.results for inner in op.body.ops):
        return [op]
    inner = [inner for inner in op.body.ops if inner.regions]
    if not all(member.has(ISOLATED) for member in inner):
        return [op]
    return [unit for member in inner for unit in _units(member)]


def _simplify_regions(unit: Operation) -> bool:
    ops = unit.walk()
    nested = {op for op in ops if op.name == "scf.execute_region" and not op.props["no_inline"]}
    changed = False
    # Outer regions go first, and take over the blocks of inner ones or drop them.
    for op in ops:
        if op.regions and (op.parent is not None or op is unit):
            if nested and (op.name == "func.func" or op in nested):
                changed |= splice_regions(op.regions[0], nested)
            for region in op.regions:
                changed |= len(region.blocks) > 1 and simplify_blocks(region)
    return remove_dead_code(unit) or changed
