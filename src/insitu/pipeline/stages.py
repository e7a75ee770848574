"""The stages in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .. import importers, lowering, progress, simplify
from ..autoschedule import DefaultSchedule, apply_default_schedule
from ..autoschedule.block_scaled.weights import pack_dequantized_weights, quantize_weights
from ..autoschedule.channels_last import put_channels_last
from ..autoschedule.registers import keep_in_registers
from ..autoschedule.short_loops import unroll_short_loops
from ..autoschedule.steps import Steps
from ..backend.lowered import Lowered
from ..errors import Source
from ..importers.index_checks import drop_index_checks
from ..ir import FunctionType, Operation
from ..lowering.index_width import (
    buffers_at_index_width,
    narrow_indices,
    signature_with_index_width,
)
from ..lowering.nests import loops_over_memrefs, schedule_nests
from ..lowering.oversized import refuse_oversized
from ..lowering.strings import lower_strings
from ..lowering.threads import Threading, spread_over_threads
from ..lowering.vectors.hardware import sets_length, settle_lengths
from ..lowering.vectors.stage import lower_vectors
from ..lowering.wide_indices import keep_wide
from ..schedule.transform import erase_schedule
from ..simplify import guards
from ..simplify.early_reads import read_before_updates
from ..simplify.inlining import bounded_growth
from ..simplify.layers import share_layers
from ..simplify.precompute import precompute
from ..simplify.quantized import fold_quantization
from ..simplify.sizes import bound_counts, settle_sizes, with_fixed_sizes
from ..simplify.sparse_sums import add_in_slices
from ..targets import Target
from .entries import donations_of, find_entries, keep_only, mark_donations
from .fitting import best_attempt
from .memory import bufferize_program, plan_memory
from .names import names_of
from .settings import Options
from .state import ProgramState
from .user_schedule import run_next_part, take_script

Observer = Callable[[Operation, Sequence[Operation]], None]


def lower(
    module: Operation,
    options: Options,
    schedule: Source | None = None,
    observer: Observer | None = None,
) -> Lowered:
    """`observer` is shown the module and the entries while each buffer is still an allocation."""
    if options.max_arena is not None or options.saves_memory:
        lowered, options = best_attempt(lambda o: _lower(module.clone(), o, schedule), options)
        if observer is None:
            return lowered
    return _lower(module, options, schedule, observer)


def _lower(
    module: Operation, options: Options, schedule: Source | None, observer: Observer | None = None
) -> Lowered:
    default = _default_schedule(module, options)
    script = take_script(module, schedule, default)
    functions = find_entries(module, options.entries)
    is_free = script is None and not options.saves_memory  # A script names the ops as written.
    if is_free:
        share_layers(module, functions)
    size_checks, state = _import(module, functions, options)
    functions = run_next_part(script, functions)

    progress.stage("Simplifying")
    signatures = _simplify(module, functions, state, size_checks, options)
    names = list(map(names_of, functions, signatures))

    progress.stage("Scheduling")
    functions = run_next_part(script, functions)
    state.donate(functions)  # The script may have replaced them.
    # A microcontroller's kernels read their weights' values throughout.
    instances = default.finish(shares=is_free and not options.target.is_bare_metal)

    progress.stage("Bufferizing")
    written, nests = dict(zip(functions, signatures)), loops_over_memrefs(module)
    donations = donations_of(functions, options)
    entries = bufferize_program(module, written, donations, options, instances)
    machine = _machine_for_buffer_code(module, options.target)
    schedule_nests(module, nests, machine, options.strict_fp, options.threads)
    apply_default_schedule(module, machine, options.strict_fp)
    keep_in_registers(module)
    if observer is not None:
        observer(module, functions)
    spread_over_threads(module, _threading(machine, options))

    progress.stage("Planning memory")
    with buffers_at_index_width(module, bits := options.target.pointer_bits):
        arena, entries = plan_memory(module, entries, options)

    progress.stage("Lowering")
    lowering.lower_for_codegen(module)
    lower_vectors(module, options.target, options.strict_fp)
    keep_wide(module, bits)
    narrow_indices(module, bits)
    entries = [
        entry._replace(signature=signature_with_index_width(entry.signature, bits), names=named)
        for entry, named in zip(entries, names)
    ]
    entries, layout = state.place(entries, bits, options.target.alignment)
    linkage = options.target, options.strict_fp, options.externs, options.libraries
    return Lowered(module, entries, arena, *linkage, state=layout)


def _default_schedule(module: Operation, options: Options) -> DefaultSchedule:
    memory = options.saves_memory, options.io_in_arena, options.arena_budget
    steps = Steps(options.target, options.strict_fp, *memory, options.threads)
    return DefaultSchedule(module, steps)


def _import(
    module: Operation, entries: Sequence[Operation], options: Options
) -> tuple[guards.SizeChecks, ProgramState]:
    """To linalg, with checks. What importers and schedules make of checked ops is in bounds."""
    lower_strings(module)
    if options.trust_indices:
        drop_index_checks(module)
    written = [] if options.trust_indices or options.check else module.walk()
    guards.check_indices(written)
    importers.lower_to_linalg(module, entries)
    size_checks = guards.SizeChecks(module, set(written))
    size_checks.of_written_ops()
    return size_checks, ProgramState(module, entries)


def _simplify(
    module: Operation,
    entries: Sequence[Operation],
    state: ProgramState,
    size_checks: guards.SizeChecks,
    options: Options,
) -> list[FunctionType]:
    """Returns the signatures of the entries as their callers know them."""
    settle_lengths(module, entries, options.target, options.vscale)
    signatures = state.written_signatures(entries)
    for entry, signature, donate in zip(entries, signatures, donations_of(entries, options)):
        importers.drop_signedness(entry)
        mark_donations(entry, signature, donate)
    state.donate(entries)
    keep_only(module, entries)
    refuse_oversized(module)

    trusted = set(() if options.check else module.walk())
    lowering.decompose(module)
    guards.refuse_certain_overruns(entries)
    size_checks.of_added_ops()
    if not options.trust_indices:
        added = [op for op in module.walk() if op not in trusted]
        guards.check_indices(added, is_strict=options.check)
    if options.check:
        from ..bufferize.checker import check_clones

        check_clones(module)  # A clone may fold away, and a write to it would then go unseen.

    simplify.inline(module, bounded_growth())
    simplify.canonicalize(module, fold_tensors=options.fold)
    settle_sizes(entries, dict(options.sizes), options.fold)
    signatures = list(map(with_fixed_sizes, signatures, entries))
    if importers.split_complex(module, options.strict_fp, not options.target.is_scalable):
        simplify.canonicalize(module, fold_tensors=options.fold)
    if unroll_short_loops(module, options.target.costs):
        simplify.canonicalize(module, fold_tensors=options.fold)
    if fold_quantization(module, options.strict_fp):
        simplify.canonicalize(module, fold_tensors=options.fold)
    pack_dequantized_weights(module, options.target, options.weight_bits is not None)
    if options.fold and precompute(module, not options.saves_memory, options.target.is_bare_metal):
        simplify.canonicalize(module)
    if options.weight_bits:
        quantize_weights(module, options.target, options.weight_bits)
    if put_channels_last(module, Steps(options.target, options.strict_fp, options.saves_memory)):
        simplify.canonicalize(module, fold_tensors=options.fold)
    if add_in_slices(module, options.strict_fp):
        simplify.canonicalize(module, fold_tensors=options.fold)
    bound_counts(module)
    simplify.cse(module)
    simplify.remove_dead_symbols(module)
    guards.refuse_certain_overruns(entries)  # Constants have now reached the callees.
    guards.assert_early(module)
    read_before_updates(module)
    return signatures


def _machine_for_buffer_code(module: Operation, target: Target) -> Target:
    """Copies may now stand in functions during which the vector length changes."""
    return target.without("sve") if sets_length(module) else target


def _threading(target: Target, options: Options) -> Threading:
    return Threading(
        target, options.threads, options.strict_fp, options.saves_memory, options.check
    )


def default_schedule_text(module: Operation, options: Options) -> str:
    """What `lower` would do in place of a schedule, as a transform script."""
    from ..autoschedule.script import script_text

    erase_schedule(module, wrappers=True)
    if options.max_arena is not None or options.saves_memory:
        _, options = best_attempt(lambda o: _lower(module.clone(), o, None), options)
    default, entries = _default_schedule(module, options), find_entries(module, options.entries)
    size_checks, state = _import(module, entries, options)
    _simplify(module, entries, state, size_checks, options)
    default.steps.journal = []
    ops = default.prepare()
    default.finish()
    return script_text(ops, default.steps.journal)
