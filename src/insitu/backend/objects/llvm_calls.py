"""The calls into LLVM that turn its text into machine code.

A worker loads this file too, so it imports nothing of insitu.
"""

from __future__ import annotations

import functools
import os
import re
import tempfile
from collections.abc import Collection, Iterable
from typing import Any

import llvmlite.binding as llvm

Machine = tuple[str, str, str, str]  # The triple, the processor, its features and the ABI.
Frames = dict[str, tuple[int, list[str]]]  # For each function, its bytes and the globals it names.

# With this attribute LLVM tells of a function's frame, in a warning: llvmlite has no other way.
TELLS_FRAME = '"warn-stack-size"="0"'
_TOLD_FRAME = re.compile(r"stack frame size \((\d+)\) exceeds limit \(0\) in function '(.*)'")
_GLOBAL = re.compile(r'@"?([-\w$.]+)')
# Its size leaves out the gap that aligning a frame makes: for a spill, or for an `alloca`.
_SPILL_ALIGNMENT = 16
_ALLOCA_ALIGNMENT = re.compile(r" = alloca .*, align (\d+)")

# A fork waits for any other thread to leave LLVM, or the child could never enter it.
_LOCK = llvm.ffi.lib._lock
os.register_at_fork(
    before=_LOCK.__enter__, after_in_parent=_LOCK.__exit__, after_in_child=_LOCK.__exit__
)


@functools.cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def create_machine(description: Machine, level: int) -> Any:
    _initialize()
    triple, cpu, features, abi = description
    # Position-independent code reaches weights and the C library wherever they lie.
    # Firmware is linked to its place, and has nothing that would fill in a table of addresses.
    reloc = "static" if "-none-" in triple else "pic"
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu, features, level, reloc=reloc, codemodel="small", abiname=abi
    )


# A machine builds the processor's tables on first use, which is much of a small program's time.
_kept_machine = functools.lru_cache(maxsize=8)(create_machine)


def emit(description: Machine, text: str, level: int, assembly: bool) -> Any:
    # A context of its own takes the module's types and constants with it when it goes.
    machine = _kept_machine(description, level)
    with llvm.create_context() as context, _parse(text, context, machine) as module:
        _run_passes(module, machine, level)
        return machine.emit_assembly(module) if assembly else machine.emit_object(module)


def optimized(description: Machine, text: str, level: int) -> bytes:
    """Bitcode for `emit_linked`."""
    machine = _kept_machine(description, 2)
    with llvm.create_context() as context, _optimize(text, level, context, machine) as module:
        code: bytes = module.as_bitcode()
        return code


def _optimize(text: str, level: int, context: Any, machine: Any) -> Any:
    module = _parse(text, context, machine)
    _run_passes(module, machine, level)
    for function in module.functions if level == 0 else ():
        if not function.is_declaration:
            function.add_function_attribute("noinline")
            function.add_function_attribute("optnone")
    return module


def emit_linked(
    description: Machine,
    data: str,
    modules: Iterable[tuple[str, int] | bytes],
    exports: Collection[str],
    assembly: bool,
    with_frames: bool,
) -> tuple[Any, Frames]:
    """One object of `data` and of the modules, each `optimized` or else a text and its level.

    `with_frames` is for functions that have `TELLS_FRAME`.
    """
    with (
        llvm.create_context() as context,
        create_machine(description, 2) as machine,
        _parse(data, context, machine) as whole,
    ):
        for module in modules:
            if isinstance(module, bytes):
                whole.link_in(llvm.parse_bitcode(module, context))
            else:
                whole.link_in(_optimize(*module, context, machine))
        for value in (*whole.functions, *whole.global_variables):
            is_ours = value.linkage == llvm.Linkage.external and not value.is_declaration
            if is_ours and value.name not in exports:
                value.linkage = llvm.Linkage.internal
        if with_frames:
            return _emit_with_frames(machine, whole)
        return (machine.emit_assembly(whole) if assembly else machine.emit_object(whole)), {}


def _emit_with_frames(machine: Any, module: Any) -> tuple[bytes, Frames]:
    definitions = [text.partition("\n}\n")[0] for text in str(module).split("\ndefine ")[1:]]
    with tempfile.TemporaryFile() as log, _LOCK:
        # If LLVM aborts, its reason is lost. The search for the culprit finds it again.
        original = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            code = machine.emit_object(module)
        finally:
            os.dup2(original, 2)
            os.close(original)
        log.seek(0)
        sizes = {name: int(size) for size, name in _TOLD_FRAME.findall(log.read().decode())}
    frames = {}
    for text in definitions:
        name, *named = _GLOBAL.findall(text)
        gap = max([_SPILL_ALIGNMENT, *map(int, _ALLOCA_ALIGNMENT.findall(text))])
        frames[name] = sizes.get(name, 0) + gap, list(dict.fromkeys(named))
    return code, frames


def _parse(text: str, context: Any, machine: Any) -> Any:
    # The parser needs the layout, for the alignment of each access that states none.
    module = llvm.parse_assembly(f'target datalayout = "{machine.target_data}"\n{text}', context)
    module.verify()
    return module


def _run_passes(module: Any, machine: Any, level: int) -> None:
    # The schedule has vectorized and unrolled already; doing so again would double LLVM's time.
    tuning = llvm.create_pipeline_tuning_options(speed_level=level)
    tuning.loop_vectorization = tuning.slp_vectorization = False
    tuning.loop_unrolling = tuning.loop_interleaving = False
    with tuning, llvm.create_pass_builder(machine, tuning) as builder:
        passes = _few_passes() if level == 1 else builder.getModulePassManager()
        passes.run(module, builder)
        # llvmlite's `close` misses this method, and would leak 100 KB for each module.
        llvm.NewPassManager._dispose(passes)
        passes.detach()


def _few_passes() -> Any:
    """They leave loops to the back end, which hoists and strength-reduces by itself."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    return passes
