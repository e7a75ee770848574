"""From routines to object code, in time that is linear in the size of the program."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import llvmlite.binding as llvm

from ..codegen.output import Generated, Routine
from ..errors import CompileError
from ..targets import Target

# All in lines of LLVM IR. Optimizing a line costs as much as running it some thousands of times
# unoptimized, so past the allowance only routines that repay it are optimized.
_OPTIMIZED_ALLOWANCE = 60_000
_REPAYING_RUNS = 5_000
_LARGEST_OPTIMIZED = 40_000
_LONGEST_OPTIMIZED_BLOCK = 5_000
_LINES_IN_A_MODULE = 40_000


@functools.cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def target_machine(target: Target, level: int) -> Any:
    _initialize()
    abi = "lp64d" if target.arch == "riscv64" else ""
    # Position-independent code reaches weights and the C library wherever they lie.
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, level, reloc="pic", codemodel="small", abiname=abi
    )


def _is_oversized(routine: Routine) -> bool:
    """What could not be split, such as one op on huge vectors, would take LLVM minutes."""
    return routine.size > _LARGEST_OPTIMIZED or routine.longest_block > _LONGEST_OPTIMIZED_BLOCK


def _modules(generated: Generated) -> Iterator[tuple[str, int]]:
    """The text of each LLVM module, and its level of optimization."""
    routines = sorted(generated.routines.values(), key=lambda r: -r.work / r.size)
    total = sum(routine.size for routine in routines)
    if total <= _OPTIMIZED_ALLOWANCE and not any(map(_is_oversized, routines)):
        yield generated.text(), 2
        return
    batches: dict[int, list[Routine]] = {2: [], 0: []}
    filled, allowance = {2: 0, 0: 0}, _OPTIMIZED_ALLOWANCE
    for routine in routines:
        allowance -= routine.size
        level = 2 if allowance >= 0 or routine.work >= _REPAYING_RUNS * routine.size else 0
        level = 0 if _is_oversized(routine) else level
        batches[level].append(routine)
        filled[level] += routine.size
        if filled[level] >= _LINES_IN_A_MODULE:
            yield generated.text(batches[level]), level
            batches[level], filled[level] = [], 0
    yield from ((generated.text(batch), level) for level, batch in batches.items() if batch)


def _emit(text: str, target: Target, level: int, assembly: bool) -> Any:
    # A context of its own takes the module's types and constants with it when it goes.
    with (
        llvm.create_context() as context,
        target_machine(target, level) as machine,
        _parse(text, context, machine) as module,
    ):
        _run_passes(module, machine, level)
        return machine.emit_assembly(module) if assembly else machine.emit_object(module)


def object_of_text(text: str, target: Target) -> bytes:
    code: bytes = _emit(text, target, 0, False)
    return code


def emit_as_one(generated: Generated, data: str, assembly: bool) -> Any:
    """One object of all the modules, each optimized by itself, and of the LLVM text `data`."""
    with (
        llvm.create_context() as context,
        target_machine(generated.target, 2) as machine,
        _parse(f"{generated.text([])}{data}", context, machine) as whole,
    ):
        for text, level in _modules(generated):
            module = _parse(text, context, machine)
            _run_passes(module, machine, level)
            for function in module.functions if level == 0 else ():
                if not function.is_declaration:
                    function.add_function_attribute("noinline")
                    function.add_function_attribute("optnone")
            whole.link_in(module)
        for value in (*whole.functions, *whole.global_variables):
            is_ours = value.linkage == llvm.Linkage.external and not value.is_declaration
            if is_ours and value.name not in generated.exports:
                value.linkage = llvm.Linkage.internal
        return machine.emit_assembly(whole) if assembly else machine.emit_object(whole)


def _parse(text: str, context: Any, machine: Any) -> Any:
    try:
        module = llvm.parse_assembly(text, context)
        module.verify()
    except RuntimeError as error:
        raise CompileError(f"internal error: LLVM refuses the generated code: {error}") from None
    module.data_layout = str(machine.target_data)
    return module


def _run_passes(module: Any, machine: Any, level: int) -> None:
    # The schedule has vectorized and unrolled already; doing so again would double LLVM's time.
    tuning = llvm.create_pipeline_tuning_options(speed_level=level)
    tuning.loop_vectorization = tuning.slp_vectorization = False
    tuning.loop_unrolling = tuning.loop_interleaving = False
    with tuning, llvm.create_pass_builder(machine, tuning) as builder:
        passes = builder.getModulePassManager()
        passes.run(module, builder)
        # llvmlite's `close` misses this method, and would leak 100 KB for each module.
        llvm.NewPassManager._dispose(passes)
        passes.detach()


def object_code(generated: Generated) -> list[bytes]:
    return [_emit(text, generated.target, level, False) for text, level in _modules(generated)]


def assembly(generated: Generated) -> str:
    return "".join(
        _emit(text, generated.target, level, True) for text, level in _modules(generated)
    )
