"""The stages on tensors, from the frontends up to the default schedule."""

from __future__ import annotations

from .. import frontends, lowering, progress, safety, simplify
from ..dialects import func
from ..ir import Operation
from ..lowering.oversized import refuse_oversized
from ..schedule.default import DefaultSchedule
from ..schedule.default.short_loops import unroll_short_loops
from ..schedule.default.steps import Steps
from ..simplify.early_reads import read_before_updates
from ..simplify.inlining import bounded_growth
from ..simplify.precompute import precompute
from ..vectors.hardware import settle_lengths
from .entry import find_entry, keep_only, mark_donations
from .options import Options


class Front:
    """Runs the frontends and the user's schedule. The stages between that and the default
    schedule run when the default one is prepared, which a script may ask for itself."""

    def __init__(self, module: Operation, options: Options) -> None:
        self.entry = find_entry(module, options.entry)
        self._name = self.entry.props["sym_name"]
        frontends.lower_to_linalg(module, self.entry)
        self._size_checks = safety.SizeChecks(module)
        self._size_checks.of_written_ops()
        steps = Steps(options.target, options.strict_fp, options.saves_memory)
        self.default = DefaultSchedule(module, steps, lambda: self._prepare(module, options))
        if options.schedule is not None:
            self.entry = options.schedule(module, self.entry, self.default)

    def _prepare(self, module: Operation, options: Options) -> None:
        entry = find_entry(module, self._name)
        settle_lengths(module, entry, options.target, options.vscale)
        self.signature = func.signature(entry)
        frontends.drop_signedness(entry)
        mark_donations(entry, options.donate)
        progress.stage("Simplifying")
        keep_only(module, entry)
        refuse_oversized(module)
        lowering.decompose(module)
        self._add_checks(module, entry, options)
        _simplify(module, options)
        safety.refuse_certain_overruns(entry)  # Constants have now reached the callees.
        safety.assert_early(module)
        progress.stage("Scheduling")

    def _add_checks(self, module: Operation, entry: Operation, options: Options) -> None:
        safety.refuse_certain_overruns(entry)
        self._size_checks.of_added_ops()
        if options.check and not options.trust_indices:
            safety.check_indices(module)


def _simplify(module: Operation, options: Options) -> None:
    if options.check:
        from ..checker import check_clones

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
