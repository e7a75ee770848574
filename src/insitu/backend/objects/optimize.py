"""From routines to object code, in time that is linear in the size of the program."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import llvmlite.binding as llvm

from ...analysis.calls import strongly_connected
from ...errors import CompileError, Location
from ...targets import Target
from ...workers import Aborted
from ..codegen.output import Generated, Routine, as_module
from . import llvm_calls
from .isolation import call_apart, call_on_cores, has_leaked_enough

# All in lines of LLVM IR. Optimizing a line costs as much as running it some thousands of times
# unoptimized, so past the allowance only routines that repay it are optimized.
_OPTIMIZED_ALLOWANCE = 60_000
_REPAYING_RUNS = 5_000
# In a larger program, a routine of few runs spends much of its time being fetched. It gets level 1,
# which has few passes and calls math functions: about a third of the time, and of the code.
_SMALL_PROGRAM = 10_000
_FEW_RUNS = 1_000
_LARGEST_OPTIMIZED = 40_000
_LONGEST_OPTIMIZED_BLOCK = 5_000
_LINES_IN_A_MODULE = 40_000
_LINES_FOR_A_CORE = 3_000  # They take about as long as it does to start a process.
_WIDEST_OPTIMIZED_ROW = 256  # In registers. The time to split a row is quadratic in them.


def _described(target: Target) -> llvm_calls.Machine:
    return target.triple, target.cpu, target.features, target.architecture.abi


def load(
    target: Target, objects: Iterable[bytes], imports: Mapping[str, int], exports: Iterable[str]
) -> tuple[Any, Any]:
    """Link objects into this process. Gives the addresses of `exports`, and the engine. The code
    stays until those two are closed or collected, and for good if they are detached."""
    library = llvm.JITLibraryBuilder().add_current_process()
    for code in objects:
        library.add_object_img(code)
    for symbol, address in imports.items():
        library.import_symbol(symbol, address)
    for symbol in exports:
        library.export_symbol(symbol)
    # llvmlite's default, RuntimeDyld, maps each section by itself. In a crowded process two may
    # lie further apart than code reaches: 2 GiB on x86-64 and RISC-V, 4 GiB on AArch64. LLVM then
    # aborts, or leaves a wrong address. JITLink keeps the sections of an object together.
    machine = llvm_calls.create_machine(_described(target), 0)
    engine = llvm.create_lljit_compiler(machine, use_jit_link=True)
    try:
        return library.link(engine, "program"), engine
    except RuntimeError as error:
        raise CompileError(f"cannot link the generated code: {error}") from None


def _is_oversized(routine: Routine) -> bool:
    """What could not be split, such as one op on huge vectors, would take LLVM minutes."""
    return (
        routine.size > _LARGEST_OPTIMIZED
        or routine.longest_block > _LONGEST_OPTIMIZED_BLOCK
        or routine.widest_row > _WIDEST_OPTIMIZED_ROW
    )


def _modules(
    generated: Generated, attributes: str = "nounwind", is_for_jit: bool = False
) -> Iterator[tuple[str, int]]:
    """The text of each LLVM module, and its level of optimization."""

    def text(routines: list[Routine] | None, level: int) -> tuple[str, int]:
        return as_module(generated.target, generated.parts(routines), attributes, level != 1), level

    routines = generated.routines.values()
    # Firmware is smaller if LLVM sees all of it at once.
    lines = _LINES_IN_A_MODULE if generated.target.is_bare_metal else _LINES_FOR_A_CORE
    total = sum(routine.size for routine in routines)
    levels = _levels(routines, _FEW_RUNS if is_for_jit and total > _SMALL_PROGRAM else 0)
    if set(levels.values()) <= {2} and total <= 2 * lines:
        yield text(None, 2)
        return
    batches: dict[int, list[Routine]] = {2: [], 1: [], 0: []}
    filled = dict.fromkeys(batches, 0)
    for family in _families(generated.routines):
        for routine in family:
            level = levels[routine.symbol]
            level = 2 if level and len(family) > 1 else level  # Level 1 has no inliner.
            if level == 0 and routine.body_in_short_blocks:
                routine = routine._replace(body=routine.body_in_short_blocks)
            batches[level].append(routine)
            filled[level] += routine.size
            may_end = level and routine.symbol == family[-1].symbol
            if filled[level] >= (lines if may_end else _LINES_IN_A_MODULE):
                yield text(batches[level], level)
                batches[level], filled[level] = [], 0
    yield from (text(batch, level) for level, batch in batches.items() if batch)


def _levels(routines: Iterable[Routine], few_runs: int) -> dict[str, int]:
    """The allowance goes to those that run most often."""
    levels, spent = {}, 0
    for routine in sorted(routines, key=lambda r: -r.work / r.size):
        spent, runs = spent + routine.size, routine.work / routine.size
        if _is_oversized(routine) or (spent > _OPTIMIZED_ALLOWANCE and runs < _REPAYING_RUNS):
            levels[routine.symbol] = 0
        else:
            levels[routine.symbol] = 1 if runs < few_runs else 2
    return levels


def _families(routines: Mapping[str, Routine]) -> list[list[Routine]]:
    """LLVM inlines only within a module, so a routine that it may inline goes with its callers."""
    related: dict[str, list[str]] = {symbol: [] for symbol in routines}
    for symbol, routine in routines.items():
        for need in routine.needs:
            if need in routines and "noinline" not in routines[need].attributes:
                related[symbol].append(need)
                related[need].append(symbol)
    return [[routines[symbol] for symbol in group] for group in strongly_connected(related)]


def _call(generated: Generated, function: Callable[..., Any], *arguments: Any) -> Any:
    target, machine = generated.target, _described(generated.target)
    try:
        if target.architecture.llvm_may_abort or has_leaked_enough():
            with contextlib.suppress(OSError):  # Not every Python can start another.
                return call_apart(function, machine, *arguments)
        return function(machine, *arguments)
    except Aborted as error:
        location, reason = _culprit(generated, error)
        message = f"LLVM cannot compile the code that starts here for '{target.name}': {reason}"
        raise CompileError(message, location) from None
    except RuntimeError as error:
        raise CompileError(f"internal error: LLVM refuses the generated code: {error}") from None


def _culprit(generated: Generated, error: Exception) -> tuple[Location | None, Exception]:
    """The first routine on which LLVM aborts by itself and why, or else the first of all."""
    located = [routine for routine in generated.routines.values() if routine.location]
    for routine in located:
        text, level = generated.text([routine]), 0 if _is_oversized(routine) else 2
        try:
            call_apart(llvm_calls.emit, _described(generated.target), text, level, False)
        except (Aborted, RuntimeError) as own:
            return routine.location, own
    return located[0].location if located else None, error


def object_of_text(text: str, target: Target, level: int = 0) -> bytes:
    """Of declarations and definitions that have no vectors."""
    code: bytes = llvm_calls.emit(_described(target), as_module(target, [text]), level, False)
    return code


def emit_as_one(
    generated: Generated, data: Iterable[str], assembly: bool, cores: int = 1
) -> tuple[Any, llvm_calls.Frames]:
    """One object of all the modules, each optimized by itself, and of the definitions in `data`.

    Also the frames of its functions, if it is an object for firmware.
    """
    with_frames = generated.target.is_bare_metal and not assembly
    texts = list(_modules(generated, f"nounwind {llvm_calls.TELLS_FRAME * with_frames}"))
    modules = texts if len(texts) < 2 else _on_cores(generated, llvm_calls.optimized, texts, cores)
    arguments = as_module(generated.target, data), modules, generated.exports, assembly, with_frames
    code, frames = _call(generated, llvm_calls.emit_linked, *arguments)
    return code, frames


def emit_each(generated: Generated, assembly: bool = False, cores: int = 1) -> list[Any]:
    """An object for each module, or its text. The modules do not depend on the `cores`."""
    modules = [(*module, assembly) for module in _modules(generated, is_for_jit=True)]
    return _on_cores(generated, llvm_calls.emit, modules, cores)


def _on_cores(
    generated: Generated, function: Callable[..., Any], modules: list[Any], cores: int
) -> list[Any]:
    """Each module starts with its text. The longest go first, so that all cores end together."""

    def call_here(function: Callable[..., Any], _: llvm_calls.Machine, *arguments: Any) -> Any:
        return _call(generated, function, *arguments)

    ordered = sorted(modules, key=lambda module: -len(module[0]))
    calls = [(_described(generated.target), *module) for module in ordered]
    return call_on_cores(function, calls, cores, call_here)
