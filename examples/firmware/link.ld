MEMORY
{
    flash (rx) : ORIGIN = 0x00000000, LENGTH = 1M
    ram (rw) : ORIGIN = 0x20000000, LENGTH = 320K
}

ENTRY(reset_handler)

SECTIONS
{
    .text : { KEEP(*(.vectors)) *(.text .text.* .rodata .rodata.*) } > flash
    .ARM.exidx : { *(.ARM.exidx*) } > flash
    .stack (NOLOAD) : { stack_bottom = .; . += 16K; stack_top = .; } > ram
    .data : { data_start = .; *(.data .data.*) data_end = .; } > ram AT > flash
    data_image = LOADADDR(.data);
    .bss (NOLOAD) : { bss_start = .; *(.bss .bss.* COMMON) bss_end = .; } > ram AT > ram
}
