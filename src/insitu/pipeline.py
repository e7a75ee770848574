"""The way from a parsed module to the loops, vectors and buffers that code generation takes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from . import bufferize, frontends, lowering, progress, safety, simplify
from .copies.results import Deliveries
from .deallocate import deallocate
from .dialects import func
from .errors import InputError
from .ir import TRUE, BaseTensorType, FunctionType, Operation
from .ir.symbols import is_public
from .ir.types import MOST_HARDWARE_VSCALE
from .lowering.oversized import refuse_oversized
from .lowering.splats import fill_instead_of_copying
from .memory import Arena, assign_arena, place_results, refuse_heap
from .memory.sizes import Algebra, Size, dims_in, evaluate
from .schedule.default import DefaultSchedule, apply_default_schedule
from .schedule.default.registers import keep_in_registers
from .schedule.default.short_loops import unroll_short_loops
from .schedule.default.steps import Steps
from .simplify.early_reads import read_before_updates
from .simplify.inlining import Candidate, Policy
from .simplify.precompute import precompute
from .targets import Target
from .threads import Threading, keep_heap_users_serial, spread_over_threads
from .vectors.hardware import sets_length, settle_lengths
from .vectors.sme import lower_to_sme

# In ops: the largest callee that is inlined at several calls, and the most that a caller gains.
_LARGEST_REPEATED = 200
_MOST_INLINED = 6000
# The dynamic sizes, by argument and axis, at which the checker follows the arena's plan.
_SAMPLE_SIZES: list[Callable[[int, int], int]] = [
    lambda argument, axis: 1,
    lambda argument, axis: 67 + 2 * axis + 6 * argument,
    lambda argument, axis: 3 + 40 // (1 + axis + argument),
]


class Options(NamedTuple):
    target: Target
    entry: str | None = None
    donate: tuple[int, ...] = ()
    strict_fp: bool = False
    check: bool = False  # Whether the checker confirms the bufferization.
    fold: bool = True  # Whether ops on constant tensors may be evaluated at compile time.
    # Runs the program's own schedule on a module and its entry, and returns the entry.
    schedule: Callable[[Operation, Operation, DefaultSchedule], Operation] | None = None
    vscale: int | None = None  # For scalable vectors, in functions that record no value.
    saves_memory: bool = False  # Whether a smaller arena is worth more time.
    heap: bool = True  # Whether what the arena cannot hold may go on the heap.
    threads: int = 1  # The most that one call may use.
    check_indices: bool = False  # Whether each access is checked at run time.
    externs: tuple[str, ...] = ()  # The C functions that the program may call.
    libraries: tuple[str, ...] = ()  # Where to find them.


class Lowered(NamedTuple):
    """A program that is ready for code generation.

    The entry function takes the original arguments, tensors as dense row-major memrefs; then one
    such memref for each result in `out_results`; then the arena, a `memref<?xi8>` aligned to 64
    bytes. A result in `donated` is left in that argument's buffer. The function returns the other
    results in order: scalars, vectors, the program's own memrefs, and tensors whose shape depends
    on data as dense memrefs on the heap, which the caller frees.
    """

    module: Operation
    entry: Operation
    signature: FunctionType  # As the user wrote it.
    out_results: dict[int, tuple[Size, ...]]  # With their shapes, in the order of the parameters.
    donated: dict[int, int]  # From result to argument.
    arena: Arena


def lower(
    module: Operation,
    options: Options,
    observer: Callable[[Operation, Operation], None] | None = None,
) -> Lowered:
    """`observer` is shown the module and its entry while each buffer is still an allocation."""
    front = _Front(module, options)
    front.default.finish()
    entry, signature = front.entry, front.signature
    progress.stage("Bufferizing")
    deliveries = bufferize.bufferize(module, _conventions(entry, options), for_arena=True)[entry]
    algebra = Algebra()
    out_results = _place_results(module, entry, signature, deliveries, algebra)
    fill_instead_of_copying(module)
    # Copies may now stand in functions during which the vector length changes.
    machine = options.target.without("sve") if sets_length(module) else options.target
    apply_default_schedule(module, machine, options.strict_fp)
    keep_in_registers(module)
    if observer is not None:
        observer(module, entry)
    wishes = options.threads, options.strict_fp, options.saves_memory, options.check
    spread_over_threads(module, Threading(machine, *wishes))
    progress.stage("Planning memory")
    fixed = options.target.vscale
    vscales = range(fixed or 1, (fixed or MOST_HARDWARE_VSCALE) + 1)
    arena = assign_arena(module, entry, algebra, out_results.values(), vscales, options.heap)
    keep_heap_users_serial(module)
    _free(module, arena.size, options.check)
    if not options.heap:
        refuse_heap(module, entry, arena)
    progress.stage("Lowering")
    lowering.lower_for_codegen(module)
    if options.target.has("sme"):
        lower_to_sme(module, options.target, options.strict_fp)
    donated = {i: how.argument for i, how in deliveries.items() if how.argument is not None}
    return Lowered(module, entry, signature, out_results, donated, arena)


def _place_results(
    module: Operation,
    entry: Operation,
    signature: FunctionType,
    deliveries: Deliveries,
    algebra: Algebra,
) -> dict[int, tuple[Size, ...]]:
    """The shape of each result that the caller passes a buffer for."""
    returned = [i for i in range(len(signature.results)) if i not in deliveries]
    static = {i: how.type.static_shape for i, how in sorted(deliveries.items()) if how.type}
    moved = place_results(module, entry, algebra)
    return {**static, **{returned[i]: shape for i, shape in moved.items()}}


def default_schedule_text(module: Operation, options: Options) -> str:
    """What `lower` would do in place of a schedule, as a transform script."""
    from .schedule.default.script import script_text

    default = _Front(module, options._replace(schedule=_without_schedule)).default
    default.steps.journal = []
    ops = default.prepare()
    default.finish()
    return script_text(ops, default.steps.journal)


def _without_schedule(module: Operation, entry: Operation, default: DefaultSchedule) -> Operation:
    from .transform import erase_schedule

    erase_schedule(module, wrappers=True)
    return entry


class _Front:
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
        _mark_donations(entry, options.donate)
        progress.stage("Simplifying")
        _keep_only(module, entry)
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
        if options.check_indices:
            safety.check_indices(module)


def _mark_donations(entry: Operation, donate: tuple[int, ...]) -> None:
    """So that the schedule knows which arguments it may update in place."""
    signature, attributes = func.signature(entry), list(func.argument_attributes(entry))
    for position in donate:
        if position not in range(len(signature.inputs)):
            count = len(signature.inputs)
            raise InputError(
                f"cannot donate argument {position}: there are {count}, counted from 0"
            )
        if not isinstance(type := signature.inputs[position], BaseTensorType):
            raise InputError(f"cannot donate argument {position}: '{type}' is not a tensor")
        attributes[position] = {**attributes[position], "bufferization.writable": TRUE}
        entry.props["arg_attrs"] = tuple(attributes)


def _keep_only(module: Operation, entry: Operation) -> None:
    """Nothing but the entry is called from outside."""
    for function in func.functions(module):
        function.props["sym_visibility"] = None if function is entry else "private"
    simplify.remove_dead_symbols(module)


def _simplify(module: Operation, options: Options) -> None:
    if options.check:
        from .checker import check_clones

        check_clones(module)  # A clone may fold away, and a write to it would then go unseen.
    simplify.inline(module, _inlining_policy())
    simplify.canonicalize(module, fold_tensors=options.fold)
    if unroll_short_loops(module):
        simplify.canonicalize(module, fold_tensors=options.fold)
    if options.fold and precompute(module):
        simplify.canonicalize(module)
    simplify.cse(module)
    simplify.remove_dead_symbols(module)
    read_before_updates(module)


def _inlining_policy() -> Policy:
    """Ops fuse only within a function, but LLVM's time is more than linear in a function's size."""
    growth: Counter[Operation] = Counter()

    def accepts(candidate: Candidate) -> bool:
        caller = next(op for op in candidate.call.ancestors() if op.name == "func.func")
        is_cheap = candidate.is_only_use or candidate.size <= _LARGEST_REPEATED
        if not is_cheap or growth[caller] + candidate.size > _MOST_INLINED:
            return False
        growth[caller] += candidate.size
        return True

    return accepts


def _conventions(entry: Operation, options: Options) -> bufferize.Options:
    donated = {entry.props["sym_name"]: options.donate}
    return bufferize.Options(
        whole_program=True, donated=donated, alignment=None, check=options.check
    )


def _free(module: Operation, arena_bytes: Size, check: bool) -> None:
    if not check:
        deallocate(module)
        return
    from . import checker

    trusted = checker.own_frees(module)
    deallocate(module)
    for sample in _SAMPLE_SIZES if dims_in([arena_bytes]) else _SAMPLE_SIZES[:1]:
        checker.check_arena(module, evaluate([arena_bytes], sample)[0], sample)
    checker.check_heap(module, trusted)


def find_entry(module: Operation, name: str | None) -> Operation:
    """The named function, or else `main`, or else the only public one."""
    defined = {f.props["sym_name"]: f for f in func.functions(module) if not func.is_external(f)}
    public = [key for key, function in defined.items() if is_public(function)]
    chosen = name or (public[0] if len(public) == 1 and "main" not in defined else "main")
    if not defined and (count := sum(op.name == "builtin.module" for op in module.body.ops)) > 1:
        raise InputError(f"the file has {count} modules, as a dump of many passes does; keep one")
    if chosen not in defined:
        choices = ", ".join((public or list(defined))[:8]) or "none"
        raise InputError(f"no function is named '{chosen}'; choose an entry from these: {choices}")
    return defined[chosen]
