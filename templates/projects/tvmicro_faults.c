/* What a firmware without a host does when it cannot go on: it says why, and stops. */
#include "tvmicro_port.h"
#include "tvmicro_print.h"

static void print_address(uintptr_t address)
{
    print_text("0x");
    for (int shift = 8 * (int)sizeof address - 4; shift >= 0; shift -= 4) {
        print_text((char[]){"0123456789abcdef"[address >> shift & 15], 0});
    }
}

void tvmicro_fault(const tvmicro_fault_report *report)
{
    uint8_t ignored;

    print_text(report->kind == TVMICRO_FAULT_STACK ? "\r\nfault: stack overflow" : "\r\nfault: crash");
    if (report->pc != 0) {
        print_text(" at ");
        print_address(report->pc);
    }
    print_text("\r\n");
    for (;;) {
        tvmicro_port_read(&ignored, 1);
    }
}

void tvmicro_watchdog(uintptr_t pc, uintptr_t lr)
{
    tvmicro_fault(&(tvmicro_fault_report){.kind = TVMICRO_FAULT_HANG, .pc = pc, .lr = lr});
}
