/* The port for a bare RV32 core in machine mode, with a CLINT and a PLIC. Traps have a stack of their own. */
#include "tvmicro_port.h"

#include <string.h>

#include "tvmicro_uart.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define MTIMECMP(half) REGISTER(BOARD_CLINT_AT + 0x4000 + 4 * (half))
#define MTIME(half) REGISTER(BOARD_CLINT_AT + 0xBFF8 + 4 * (half))
#define PLIC_PRIORITY REGISTER(BOARD_PLIC_AT + 4 * BOARD_UART_IRQ)
#define PLIC_ENABLE REGISTER(BOARD_PLIC_AT + 0x2000 + BOARD_UART_IRQ / 32 * 4)
#define PLIC_CLAIM REGISTER(BOARD_PLIC_AT + 0x200004)

#define READ_CSR(name) __extension__({ uint32_t v; __asm__ volatile("csrr %0, " #name : "=r"(v)); v; })
#define CSR(operation, name, value) __asm__ volatile(#operation " " #name ", %0" : : "r"(value) : "memory")

#define MSTATUS_INTERRUPTS (1u << 3)
#define MSTATUS_VECTORS (1u << 9)
#define TIMER_INTERRUPT (1u << 7)
#define EXTERNAL_INTERRUPT (1u << 11)
#define CAUSE_TIMER 0x80000007u
#define PMP_LOCKED_RANGE 0x88u /* from the entry before, and binding in machine mode too */
#define PMP_READ_EXECUTE 5u
#define FINISHER_RESET 0x7777u

extern uint8_t tvmicro_data[], tvmicro_data_end[], tvmicro_data_image[], tvmicro_bss[], tvmicro_bss_end[];
extern uint8_t tvmicro_heap[], tvmicro_heap_end[];
extern uint32_t tvmicro_stack_limit[];

static uint64_t watchdog_period;

/* A counter of 64 bits, whose lower half may carry between the two reads. */
#define READ_HALVES(low, high)                                                                                         \
    for (;;) {                                                                                                         \
        const uint32_t upper = (high), lower = (low);                                                                  \
        if (upper == (high)) {                                                                                         \
            return (uint64_t)upper << 32 | lower;                                                                      \
        }                                                                                                              \
    }

static uint64_t timer_now(void)
{
    READ_HALVES(MTIME(0), MTIME(1))
}

uint64_t tvmicro_port_ticks(void)
{
    READ_HALVES(READ_CSR(mcycle), READ_CSR(mcycleh))
}

uint32_t tvmicro_port_ticks_per_second(void)
{
    return BOARD_CLOCK_HZ;
}

/* The UART's interrupt only ends the WFI: it is never enabled while interrupts can be taken. */
size_t tvmicro_port_read(uint8_t *bytes, size_t capacity)
{
    size_t count = 0;
    while (!tvmicro_uart_poll(bytes)) {
        const uint32_t enabled = READ_CSR(mstatus) & MSTATUS_INTERRUPTS;
        CSR(csrc, mstatus, MSTATUS_INTERRUPTS);
        CSR(csrs, mie, EXTERNAL_INTERRUPT);
        __asm__ volatile("wfi");
        CSR(csrc, mie, EXTERNAL_INTERRUPT);
        PLIC_CLAIM = PLIC_CLAIM;
        CSR(csrs, mstatus, enabled);
    }
    while (++count < capacity && tvmicro_uart_poll(bytes + count)) {
    }
    return count;
}

void tvmicro_port_write(const uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        tvmicro_uart_send(bytes[i]);
    }
}

static void set_timer(void)
{
    const uint64_t due = timer_now() + watchdog_period;
    MTIMECMP(1) = UINT32_MAX;
    if (watchdog_period != 0) {
        MTIMECMP(0) = (uint32_t)due;
        MTIMECMP(1) = (uint32_t)(due >> 32);
        CSR(csrs, mie, TIMER_INTERRUPT);
    }
}

void tvmicro_port_watchdog(uint32_t milliseconds)
{
    CSR(csrc, mie, TIMER_INTERRUPT);
    watchdog_period = (uint64_t)milliseconds * (BOARD_TIMER_HZ / 1000);
    set_timer();
}

uint8_t *tvmicro_port_heap(unsigned index, size_t *size)
{
    *size = (size_t)(tvmicro_heap_end - tvmicro_heap);
    return index == 0 ? tvmicro_heap : NULL;
}

uint32_t *tvmicro_port_stack_limit(void)
{
    return tvmicro_stack_limit;
}

void tvmicro_port_reset(void)
{
    REGISTER(BOARD_FINISHER_AT) = FINISHER_RESET;
    for (;;) {
    }
}

__attribute__((used)) static void on_trap(uintptr_t return_address, const uint32_t *stack)
{
    const uint32_t cause = READ_CSR(mcause), pc = READ_CSR(mepc);
    if (cause == CAUSE_TIMER) {
        set_timer();
        tvmicro_watchdog(pc, return_address);
        return;
    }
    tvmicro_port_watchdog(0);
    const tvmicro_fault_kind kind = stack < tvmicro_stack_limit ? TVMICRO_FAULT_STACK : TVMICRO_FAULT_TRAP;
    tvmicro_fault(&(tvmicro_fault_report){kind, cause, pc, return_address, READ_CSR(mtval)});
}

#define FOR_CALLER_SAVED(operation)                                                                                    \
    ".set .Lslot, 0\n"                                                                                                 \
    ".irp saved, ra, t0, t1, t2, t3, t4, t5, t6, a0, a1, a2, a3, a4, a5, a6, a7\n" operation " \\saved, .Lslot(sp)\n"  \
    ".set .Lslot, .Lslot + 4\n"                                                                                        \
    ".endr\n"

__attribute__((naked, aligned(4))) static void trap_entry(void)
{
    __asm__("csrrw sp, mscratch, sp\n"
            "addi sp, sp, -64\n" FOR_CALLER_SAVED("sw")
            "mv a0, ra\n"
            "csrr a1, mscratch\n"
            "call on_trap\n" FOR_CALLER_SAVED("lw")
            "addi sp, sp, 64\n"
            "csrrw sp, mscratch, sp\n"
            "mret");
}

/* Makes flash read-only, and guards the stack by closing all between flash and RAM. */
static void protect_memory(void)
{
    CSR(csrw, pmpaddr0, BOARD_FLASH_AT / 4);
    CSR(csrw, pmpaddr1, (BOARD_FLASH_AT + BOARD_FLASH_SIZE) / 4);
    CSR(csrw, pmpaddr2, (uintptr_t)tvmicro_stack_limit / 4);
    CSR(csrw, pmpcfg0, (PMP_LOCKED_RANGE | PMP_READ_EXECUTE) << 8 | PMP_LOCKED_RANGE << 16);
}

__attribute__((used)) static void boot(void)
{
    CSR(csrw, mtvec, trap_entry);
    CSR(csrw, mie, 0);
    protect_memory();
    memcpy(tvmicro_data, tvmicro_data_image, (size_t)(tvmicro_data_end - tvmicro_data));
    memset(tvmicro_bss, 0, (size_t)(tvmicro_bss_end - tvmicro_bss));
    tvmicro_uart_init();
    PLIC_PRIORITY = 1;
    PLIC_ENABLE = 1u << BOARD_UART_IRQ % 32;
    tvmicro_port_watchdog(0);
    CSR(csrs, mstatus, MSTATUS_INTERRUPTS | (BOARD_HAS_VECTORS ? MSTATUS_VECTORS : 0));
    tvmicro_main();
    for (;;) {
        __asm__ volatile("wfi");
    }
}

/* The core starts at the first byte of flash. */
__attribute__((naked, section(".vectors"))) void tvmicro_start(void)
{
    __asm__("la sp, tvmicro_handler_stack_top\n"
            "csrw mscratch, sp\n"
            "la sp, tvmicro_stack_top\n"
            "la tp, tvmicro_thread_data\n"
            "j boot");
}
