"""The stages on tensors, from the frontends up to the default schedule."""

from __future__ import annotations

from .. import importers, lowering, progress, simplify
from ..autoschedule import DefaultSchedule
from ..autoschedule.short_loops import unroll_short_loops
from ..autoschedule.steps import Steps
from ..dialects import func
from ..ir import Operation
from ..lowering.oversized import refuse_oversized
from ..lowering.vectors.hardware import settle_lengths
from ..simplify import guards
from ..simplify.early_reads import read_before_updates
from ..simplify.inlining import bounded_growth
from ..simplify.precompute import precompute
from .entry import find_entry, keep_only, mark_donations
from .options import Options


class Front:
    """Runs the frontends and the user's schedule. The stages between that and the default
    schedule run when the default one is prepared, which a script may ask for itself."""

    def __init__(self, module: Operation, options: Options) -> None:
        self.entry = find_entry(module, options.entry)
        self._name = self.entry.props["sym_name"]
        # What the frontends and the schedules make of the program is in bounds if that is.
        written = [] if options.trust_indices or options.check else module.walk()
        guards.check_indices(written, self.entry)
        importers.lower_to_linalg(module, self.entry)
        self._size_checks = guards.SizeChecks(module, set(written))
        self._size_checks.of_written_ops()
        steps = Steps(options.target, options.strict_fp, options.saves_memory)
        self.default = DefaultSchedule(module, steps, lambda: self._prepare(module, options))
        if options.schedule is not None:
            self.entry = options.schedule(module, self.entry, self.default)

    def _prepare(self, module: Operation, options: Options) -> None:
        entry = find_entry(module, self._name)
        settle_lengths(module, entry, options.target, options.vscale)
        self.signature = func.signature(entry)
        importers.drop_signedness(entry)
        mark_donations(entry, options.donate)
        progress.stage("Simplifying")
        keep_only(module, entry)
        refuse_oversized(module)
        trusted = set(() if options.check else module.walk())
        lowering.decompose(module)
        guards.refuse_certain_overruns(entry)
        self._size_checks.of_added_ops()
        if not options.trust_indices:
            guards.check_indices([op for op in module.walk() if op not in trusted], entry)
        _simplify(module, options)
        guards.refuse_certain_overruns(entry)  # Constants have now reached the callees.
        guards.assert_early(module)
        progress.stage("Scheduling")


def _simplify(module: Operation, options: Options) -> None:
    if options.check:
        from ..bufferize.checker import check_clones

        check_clones(module)  # A clone may fold away, and a write to it would then go unseen.
    simplify.inline(module, bounded_growth())
    simplify.canonicalize(module, fold_tensors=options.fold)
    if unroll_short_loops(module):
        simplify.canonicalize(module, fold_tensors=options.fold)
    if options.fold and precompute(module, stores_tables=not options.saves_memory):
        simplify.canonicalize(module)
    simplify.cse(module)
    simplify.remove_dead_symbols(module)
    read_before_updates(module)
