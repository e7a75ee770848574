"""The stages in order."""

from __future__ import annotations

from collections.abc import Callable

from .. import progress
from ..autoschedule import DefaultSchedule, apply_default_schedule
from ..autoschedule.registers import keep_in_registers
from ..backend.lowered import Lowered
from ..ir import Operation
from ..lowering import lower_for_codegen
from ..lowering.splats import fill_instead_of_copying
from ..lowering.threads import Threading, spread_over_threads
from ..lowering.vectors.hardware import sets_length
from ..lowering.vectors.sme import lower_to_sme
from ..targets import Target
from .buffers import bufferize_program, plan_memory
from .front import Front
from .options import Options


def lower(
    module: Operation,
    options: Options,
    observer: Callable[[Operation, Operation], None] | None = None,
) -> Lowered:
    """`observer` is shown the module and its entry while each buffer is still an allocation."""
    front = Front(module, options)  # To linalg; then the program's own schedule.
    front.default.finish()  # Check sizes, simplify, fuse, tile and vectorize.
    entry, signature = front.entry, front.signature

    progress.stage("Bufferizing")
    results = bufferize_program(module, entry, signature, options)
    fill_instead_of_copying(module)
    machine = _machine_for_buffer_code(module, options.target)
    apply_default_schedule(module, machine, options.strict_fp)
    keep_in_registers(module)
    if observer is not None:
        observer(module, entry)
    spread_over_threads(module, _threading(machine, options))

    progress.stage("Planning memory")
    arena = plan_memory(module, entry, results, options)

    progress.stage("Lowering")
    lower_for_codegen(module)
    if options.target.has("sme"):
        lower_to_sme(module, options.target, options.strict_fp)
    return Lowered(
        module,
        entry,
        signature,
        results.shapes,
        results.donated,
        arena,
        options.target,
        options.strict_fp,
        options.externs,
        options.libraries,
    )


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

    default = Front(module, options._replace(schedule=_without_schedule)).default
    default.steps.journal = []
    ops = default.prepare()
    default.finish()
    return script_text(ops, default.steps.journal)


def _without_schedule(module: Operation, entry: Operation, default: DefaultSchedule) -> Operation:
    from ..schedule.transform import erase_schedule

    erase_schedule(module, wrappers=True)
    return entry
