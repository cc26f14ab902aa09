/* What an application needs from a board, and what a board calls in the application.
 * Each platform implements the port functions once; every application is written against them. */
#ifndef TVMICRO_PORT_H
#define TVMICRO_PORT_H

#include <stddef.h>
#include <stdint.h>

#define TVMICRO_NORETURN __attribute__((noreturn))

/* ---- The port ---- */

/* Waits for at least one byte, and returns how many it stored. Also works inside tvmicro_fault. */
size_t tvmicro_port_read(uint8_t *bytes, size_t capacity);

/* Sends every byte. Also works inside tvmicro_fault. */
void tvmicro_port_write(const uint8_t *bytes, size_t count);

/* A clock that never wraps. Under QEMU's -icount shift=0, one of its seconds is 10^9 instructions. */
uint64_t tvmicro_port_ticks(void);
uint32_t tvmicro_port_ticks_per_second(void);

/* From now on, calls tvmicro_watchdog from an interrupt with this period. Zero stops it. */
void tvmicro_port_watchdog(uint32_t milliseconds);

/* The regions of RAM that are left for arrays, fastest first and at any alignment. NULL past the last, or the fourth. */
uint8_t *tvmicro_port_heap(unsigned index, size_t *size);

/* The lowest address of the application's stack that may be written, above any guard. */
uint32_t *tvmicro_port_stack_limit(void);

/* Starts the firmware again, as after power-on. Also works inside tvmicro_fault. */
TVMICRO_NORETURN void tvmicro_port_reset(void);

/* ---- The application ---- */

typedef enum {
    TVMICRO_FAULT_HARD = 1,
    TVMICRO_FAULT_STACK = 2,
    TVMICRO_FAULT_HANG = 3,
    TVMICRO_FAULT_OVERRUN = 4,
    TVMICRO_FAULT_SIGNAL = 5,
    TVMICRO_FAULT_ABORT = 6,
    TVMICRO_FAULT_DRIVER = 7, /* of a GPU; the cause has just been printed */
    TVMICRO_FAULT_TRAP = 8    /* an exception of a RISC-V core */
} tvmicro_fault_kind;

/* What is not known is zero. */
typedef struct {
    tvmicro_fault_kind kind;
    uint32_t status; /* HARD: the CFSR register; TRAP: RISC-V's mcause; SIGNAL: the signal's number */
    uintptr_t pc, lr, address;
} tvmicro_fault_report;

/* Called once the UART and the clock work. */
void tvmicro_main(void);

/* Called by the port when the application cannot go on, on a stack with 512 bytes free. */
TVMICRO_NORETURN void tvmicro_fault(const tvmicro_fault_report *report);

/* Called with the interrupted place. Returns if all is well, and otherwise goes on to tvmicro_fault. */
void tvmicro_watchdog(uintptr_t pc, uintptr_t lr);

#endif
