"""What makes a guest of code for a microcontroller: its start, its layout and its libraries.

It serves the same requests as a guest under Linux does, through semihosting. The stack lies at the
start of the board's RAM, then the program, and then the heap.
"""

from __future__ import annotations

import functools
import shutil
from collections.abc import Collection
from importlib import resources
from pathlib import Path

from ..backend.objects.optimize import object_of_text
from ..errors import ExecutionError
from ..targets import Target
from ..targets.boards import Board

STACK_BYTES = 1 << 20
FAULTED = 99  # The exit status after an exception of the processor's.

_OWN = frozenset({"memcpy", "memmove", "memset", "malloc", "free"})
# Writes are slow under QEMU in a page that also has code.
_LAYOUT = """ENTRY(_start)
SECTIONS {{
  .boot {boot} : {{ KEEP(*(.boot)) }}
  .text {code} : {{ *(.text .text.* .code) }}
  .ARM.exidx : {{ *(.ARM.exidx*) }}
  .rodata : {{ *(.rodata* .srodata*) }}
  .data ALIGN(4096) : {{ *(.data* .sdata* .got*) }}
  .bss : {{ *(.bss* .sbss* COMMON) }}
  "insitu.heap" = ALIGN(16);
  ASSERT(. < {end}, "the program does not fit the {mebibytes} MiB of the emulated board")
}}
"""


def link_inputs(target: Target, board: Board, folder: Path) -> list[str]:
    """For the linker, after the program's objects."""
    start, layout = folder / "start.o", folder / "layout.ld"
    start.write_bytes(_start_object(target, board))
    code, end = board.ram + STACK_BYTES, board.ram + board.ram_bytes
    size = board.ram_bytes >> 20
    layout.write_text(_LAYOUT.format(boot=board.boot, code=code, end=end, mebibytes=size))
    return [str(start), "-T", str(layout)]


@functools.cache
def _start_object(target: Target, board: Board) -> bytes:
    import jinja2

    source = resources.files(__package__).joinpath("firmware.ll.j2").read_text("utf-8")
    text = jinja2.Template(source, undefined=jinja2.StrictUndefined, trim_blocks=True).render(
        is_thumb=target.arch == "arm",
        has_coprocessor=target.float_abi == "hard",
        stack_top=board.ram + STACK_BYTES,
        ram_bytes=board.ram_bytes,
        ram_end=board.ram + board.ram_bytes,
        faulted=FAULTED,
    )
    return object_of_text(text, target, 2)


def compiler_for(target: Target, needs: Collection[str]) -> list[str] | None:
    """The command that links code which calls libm or the compiler's helpers: GCC, which knows
    where its libraries are. None for other code. `needs` are the symbols that the code lacks."""
    others = sorted(name for name in needs if name not in _OWN and not name.startswith("insitu"))
    system = target.architecture
    if not others:
        return None
    if (compiler := shutil.which(name := f"{system.gnu_triple}-gcc")) is None:
        raise ExecutionError(
            f"this code for '{target.name}' calls {', '.join(others)}, so running it needs {name} "
            f"and its C library; install Debian's packages {system.toolchain_packages}"
        )
    return [compiler, *system.library_flags(set(target.enabled_features)), "-nostartfiles"]
