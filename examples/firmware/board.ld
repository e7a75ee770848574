/* A part with 256 KiB of flash and 64 KiB of RAM. The build defines where each starts. */
MEMORY {
    FLASH (rx) : ORIGIN = flash_start, LENGTH = 256K
    RAM (rw) : ORIGIN = ram_start, LENGTH = 64K
}
ENTRY(start)
SECTIONS {
    .text : { KEEP(*(.boot)) *(.text*) } > FLASH
    .rodata : { *(.rodata* .srodata*) } > FLASH /* The weights are here. */
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH
    .data : { data_start = .; *(.data* .sdata*) data_end = .; } > RAM AT > FLASH
    .bss : { *(.bss* .sbss*) bss_end = .; } > RAM
    data_in_flash = LOADADDR(.data);
    stack_top = ORIGIN(RAM) + LENGTH(RAM);
}
