"""The machines of `qemu-system` that run code for microcontrollers."""

from __future__ import annotations

from typing import NamedTuple


class Board(NamedTuple):
    flags: str  # Of QEMU.
    boot: int  # Where the processor starts, or finds its vector table.
    ram: int  # The start of the largest memory, which holds the program and its data.
    ram_bytes: int


# Its Cortex-M0 has the instructions of an M0+, and faults on an unaligned access as that does.
MICROBIT = Board("-M microbit -global nrf51-soc.sram-size=0x10000000", 0, 0x2000_0000, 256 << 20)
AN386 = Board("-M mps2-an386", 0, 0x2100_0000, 16 << 20)  # Cortex-M4.
AN500 = Board("-M mps2-an500", 0, 0x6000_0000, 16 << 20)  # Cortex-M7.
AN505 = Board("-M mps2-an505", 0x1000_0000, 0x8000_0000, 16 << 20)  # Cortex-M33.
AN547 = Board("-M mps3-an547", 0, 0x6000_0000, 256 << 20)  # Cortex-M55.
VIRT32 = Board(
    "-M virt -m 257M -bios none -cpu rv32,a=false,f=false,d=false",
    0x8000_0000,
    0x8010_0000,
    256 << 20,
)
