"""Finding QEMU, a linker and a C library for a target; QEMU's known faults, and its log."""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from ..backend.codegen.output import Generated
from ..backend.codegen.probes import MARK_PREFIX
from ..backend.standalone.linking import find_lld
from ..errors import ExecutionError
from ..targets import Target
from . import firmware
from .guest import RETURNED

Version = tuple[int, int]

LOG_FLAGS = ("-d", "in_asm,op,exec,nochain")  # For `count_instructions`.

_STACK_BYTES = 8 << 20  # Of a guest under Linux.
_BOARD_FLAGS = "-display none -monitor none -serial none -nic none -semihosting -kernel"
# In the listing of QEMU's own ops, since its disassembler does not know every instruction.
_INSTRUCTION = re.compile(rb"^ ---- ", re.MULTILINE)
# A block that was stopped before its first instruction is run again.
_RUN = re.compile(rb"^Trace .*$(?!\nStopped)", re.MULTILINE)
_MARK = f" {MARK_PREFIX}".encode()
_LONGEST_RISCV_BITS = 1024

# The first QEMU that has a feature.
_FEATURES: dict[str, Version] = {
    "v": (7, 2),
    "avx2": (7, 2),
    "sme": (7, 1),
    "mve": (6, 2),
    "zvfh": (8, 2),
    "sme2": (10, 1),
}
# Intrinsics whose instructions give wrong values, and the first QEMU that is trusted with them.
_FAULTS: dict[tuple[str, str], tuple[Version, str]] = {
    (f"llvm.aarch64.sme.{sign}mop{kind}.wide", element): (
        (10, 0),
        f"computes SME's outer products of {what} integers wrongly",
    )
    for signs, element, what in (("s u su us", "i8", "8-bit"), ("u", "i16", "unsigned 16-bit"))
    for sign in signs.split()
    for kind in "as"
}


def stack_bytes(target: Target) -> int:
    return firmware.STACK_BYTES if target.board else _STACK_BYTES


def link(
    target: Target, objects: Sequence[Path], output: Path, needs: Collection[str] = ()
) -> None:
    """Make a program that starts at `_start`. `needs` are the symbols that the objects lack."""
    compiler = firmware.compiler_for(target, needs) if target.board else None
    linker, *flags = compiler or _linker(target)
    if target.board:
        rest = firmware.link_inputs(target, target.board, output.parent) + ["-lm"] * bool(compiler)
    else:
        rest = _hosted_link_inputs(target)
    command = [linker, *flags, "-o", output, *objects, *rest]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        raise ExecutionError(f"{linker} cannot link the generated code: {done.stderr.strip()}")


def _linker(target: Target) -> list[str]:
    if lld := find_lld("ld.lld"):
        return [lld]
    if gnu := shutil.which(f"{target.architecture.gnu_triple}-ld"):
        return [gnu, *["-m", "elf32lriscv"] * (target.arch == "riscv32")]
    raise _missing(target, "a linker", "lld")


def _hosted_link_inputs(target: Target) -> list[str]:
    """The program loads the C library from where it lies here."""
    loader = target.architecture.loader
    names = "libc.so.6", "libm.so.6"
    folder = _library_folder(target, (loader, *names))
    flags = ["-pie", "--as-needed", "--dynamic-linker", folder / loader, "-rpath", folder]
    return list(map(str, [*flags, *(folder / name for name in (*names, loader))]))


def _library_folder(target: Target, names: Sequence[str]) -> Path:
    system, triple = target.architecture, target.architecture.gnu_triple
    variable = f"INSITU_LIBC_{target.arch.upper()}"
    chosen = os.environ.get(variable)
    for folder in [chosen] if chosen else [f"/usr/{triple}/lib", f"/lib/{triple}"]:
        if all(Path(folder, name).exists() for name in names):
            return Path(folder).absolute()
    package = f"libc6-{system.debian_name}-cross"
    if chosen:
        raise ExecutionError(
            f"{variable} is '{chosen}', which does not hold all of {', '.join(names)}; "
            f"Debian's package {package} has them"
        )
    raise _missing(target, "its C library", package)


def _missing(target: Target, what: str, package: str) -> ExecutionError:
    if sys.platform == "darwin" and not target.board:
        return ExecutionError(
            f"this Mac cannot run code for '{target.name}', and QEMU emulates it only under Linux"
        )
    return ExecutionError(
        f"running code for '{target.name}' needs {what}; install Debian's package {package}"
    )


def command(generated: Generated, vector_bits: int) -> list[str]:
    """The first QEMU that runs this code rightly, with its flags."""
    target = generated.target
    for feature, name in (("avx512f", "AVX-512"), ("avxvnni", "AVX-VNNI")):
        if target.has(feature):
            raise ExecutionError(
                f"cannot run code for '{target.name}': this processor lacks {name}, "
                "and so does QEMU"
            )
    if target.has("v") and vector_bits > _LONGEST_RISCV_BITS:
        raise ExecutionError(f"QEMU's RISC-V vectors have at most {_LONGEST_RISCV_BITS} bits")
    variable, arch = f"INSITU_QEMU_{target.arch.upper()}", target.arch
    chosen = os.environ.get(variable)
    names = [chosen] if chosen else [f"qemu-{arch}", f"qemu-{arch}-static", f"qemu-execve-{arch}"]
    names = [f"qemu-system-{arch}"] if target.board and not chosen else names
    paths = list(filter(None, map(shutil.which, names)))
    if chosen and not paths:
        raise ExecutionError(f"{variable} is '{chosen}', which is no program")
    if not paths:
        package = "qemu-system-arm" if arch == "arm" else "qemu-system-misc"
        raise _missing(target, f"the emulator {names[0]}", package if target.board else "qemu-user")
    least, reason = _least_version(generated)
    for path in paths:
        if _version(path) >= least and target.board:
            return [path, *target.board.flags.split(), *_BOARD_FLAGS.split()]
        if _version(path) >= least:
            return [path, "-s", str(_STACK_BYTES), "-cpu", target.qemu_processor(vector_bits)]
    found, wanted = (".".join(map(str, number)) for number in (_version(paths[0]), least))
    example = f", such as conda-forge's qemu-execve-{arch}" * (not target.board)
    raise ExecutionError(
        f"QEMU {found} {reason}; put version {wanted} or later on the PATH{example}, "
        f"or name it in {variable}"
    )


def _least_version(generated: Generated) -> tuple[Version, str]:
    needs = [
        (version, f"lacks the feature {feature}")
        for feature, version in _FEATURES.items()
        if generated.target.has(feature)
    ]
    needs += [_FAULTS[use] for use in generated.outer_products if use in _FAULTS]
    return max(needs, default=((0, 0), ""))


@functools.cache
def _version(path: str) -> Version:
    try:
        said = subprocess.run([path, "--version"], capture_output=True, check=False).stdout
    except OSError as error:
        raise ExecutionError(f"cannot start {path}: {error.strerror}") from None
    match = re.search(rb"version (\d+)\.(\d+)", said)
    if match is None:
        raise ExecutionError(f"{path} does not say which version of QEMU it is")
    return int(match[1]), int(match[2])


def count_instructions(
    log: BinaryIO, entry_points: Collection[str], by_mark: Counter[int] | None = None
) -> int:
    """From the start of an entry point to its return. The log is read to its end.

    It lists the instructions of each block when that is translated. Each run of a block is then
    one line, which ends in the name of its function. `by_mark` gets the instructions that follow
    each of the profiler's marks, and under 0 those before the first.
    """
    marks = [tuple(f" {name}".encode() for name in names) for names in (entry_points, [RETURNED])]
    sizes: dict[bytes, int] = {}
    total = listed = current = 0
    is_readable = True
    for is_new, listing in _listings(log):
        listed *= not is_new  # QEMU starts again, with fewer instructions, on a block too large.
        listed += len(_INSTRUCTION.findall(listing.partition(b"\nTrace ")[0]))
        runs = _RUN.findall(listing)
        if runs and listed:
            sizes[runs[0]], listed = listed, 0
        while marks and runs:
            stop = len(runs)
            if any(mark + b"\n" in listing for mark in marks[0]):
                stop = next((i for i, run in enumerate(runs) if run.endswith(marks[0])), stop)
            if len(marks) == 1:
                counts = Counter(runs[:stop])
                is_readable &= counts.keys() <= sizes.keys()
                total += sum(sizes.get(run, 0) * count for run, count in counts.items())
                for run in runs[:stop] if by_mark is not None else ():
                    assert by_mark is not None
                    if number := run.partition(_MARK)[2]:
                        by_mark[current] -= 1  # The call of the mark.
                        current = int(number)
                    else:
                        by_mark[current] += sizes.get(run, 0)
            if runs := runs[stop:]:
                del marks[0]
    if marks or not is_readable:
        raise ExecutionError("cannot count instructions: this QEMU's log does not list them")
    return total - 1  # The last one calls the mark.


def _listings(log: BinaryIO) -> Iterator[tuple[bool, bytes]]:
    """Whole lines, cut before each newly translated block, and whether they start one."""
    while text := log.read(1 << 20) + log.readline():
        yield from ((i > 0, part) for i, part in enumerate(text.split(b"----------------\n")))
