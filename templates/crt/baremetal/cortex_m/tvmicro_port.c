/* The port for a bare Cortex-M. The application runs on the process stack, and handlers on the main stack. */
#include "tvmicro_port.h"

#include <string.h>

#include "tvmicro_uart.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define SYST_CSR REGISTER(0xE000E010)
#define SYST_RVR REGISTER(0xE000E014)
#define SYST_CVR REGISTER(0xE000E018)
#define NVIC_ISER REGISTER(0xE000E100 + BOARD_UART_IRQ / 32 * 4)
#define NVIC_ICER REGISTER(0xE000E180 + BOARD_UART_IRQ / 32 * 4)
#define NVIC_ICPR REGISTER(0xE000E280 + BOARD_UART_IRQ / 32 * 4)
#define ICSR REGISTER(0xE000ED04)
#define AIRCR REGISTER(0xE000ED0C)
#define CFSR REGISTER(0xE000ED28)
#define MMFAR REGISTER(0xE000ED34)
#define BFAR REGISTER(0xE000ED38)
#define CPACR REGISTER(0xE000ED88)
#define MPU_CTRL REGISTER(0xE000ED94)
#define MPU_RNR REGISTER(0xE000ED98)
#define MPU_RBAR REGISTER(0xE000ED9C)
#define MPU_RASR REGISTER(0xE000EDA0) /* RLAR on Armv8-M */
#define MPU_MAIR0 REGISTER(0xE000EDC0)

#define SYSTICK_RUNNING 7u /* enabled, with its interrupt, on the core's clock */
#define SYSTICK_LONGEST (1u << 24)
#define ICSR_PENDSTCLR (1u << 25)
#define ICSR_PENDSTSET (1u << 26)
#define AIRCR_SYSRESETREQ 0x05FA0004u
#define CFSR_MMARVALID (1u << 7)
#define CFSR_BFARVALID (1u << 15)
#define CFSR_STACKING (1u << 4 | 1u << 12 | 1u << 20) /* MSTKERR, STKERR, STKOF */
#define UART_LINE (1u << BOARD_UART_IRQ % 32)

typedef struct {
    uint32_t r0, r1, r2, r3, r12, lr, pc, xpsr;
} exception_frame;

extern uint8_t tvmicro_data[], tvmicro_data_end[], tvmicro_data_image[], tvmicro_bss[], tvmicro_bss_end[];
extern uint8_t tvmicro_heap[], tvmicro_heap_end[];
extern uint32_t tvmicro_stack_limit[], tvmicro_stack_top[], tvmicro_handler_stack_top[];

static volatile uint64_t ticks_before_period;
static uint32_t period = SYSTICK_LONGEST, watchdog_periods, periods_left;

static uint32_t mask_interrupts(void)
{
    uint32_t previous;
    __asm__ volatile("mrs %0, primask\n cpsid i" : "=r"(previous) : : "memory");
    return previous;
}

static void restore_interrupts(uint32_t previous)
{
    __asm__ volatile("msr primask, %0" : : "r"(previous) : "memory");
}

static bool in_handler(void)
{
    uint32_t exception;
    __asm__ volatile("mrs %0, ipsr" : "=r"(exception));
    return exception != 0;
}

static const exception_frame *interrupted(void)
{
    const exception_frame *frame;
    __asm__ volatile("mrs %0, psp" : "=r"(frame));
    return frame;
}

size_t tvmicro_port_read(uint8_t *bytes, size_t capacity)
{
    size_t count = 0;
    while (!tvmicro_uart_poll(bytes)) {
        if (in_handler()) {
            continue; /* the UART's interrupt could not wake the core */
        }
        uint32_t previous = mask_interrupts();
        NVIC_ISER = UART_LINE;
        __asm__ volatile("dsb\n wfi");
        NVIC_ICER = UART_LINE;
        NVIC_ICPR = UART_LINE;
        restore_interrupts(previous);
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

/* SysTick goes 0, period - 1, ..., 1, 0, and pends its interrupt on reaching 0. */
uint64_t tvmicro_port_ticks(void)
{
    uint32_t previous = mask_interrupts();
    uint64_t ticks = ticks_before_period;
    uint32_t counter = SYST_CVR;
    if (ICSR & ICSR_PENDSTSET) {
        ticks += period;
        counter = SYST_CVR;
    }
    restore_interrupts(previous);
    return ticks + (counter == 0 ? 0 : period - counter);
}

uint32_t tvmicro_port_ticks_per_second(void)
{
    return BOARD_CLOCK_HZ;
}

/* SysTick starts afresh with the longest period that divides the timeout, so that it seldom interrupts a call. */
void tvmicro_port_watchdog(uint32_t milliseconds)
{
    uint64_t timeout = (uint64_t)milliseconds * (BOARD_CLOCK_HZ / 1000);
    uint32_t previous = mask_interrupts();
    ticks_before_period = tvmicro_port_ticks();
    SYST_CSR = 0;
    periods_left = watchdog_periods = (uint32_t)((timeout + SYSTICK_LONGEST - 1) / SYSTICK_LONGEST);
    period = milliseconds == 0 ? SYSTICK_LONGEST : (uint32_t)(timeout / watchdog_periods);
    SYST_RVR = period - 1;
    SYST_CVR = 0;
    ICSR = ICSR_PENDSTCLR;
    SYST_CSR = SYSTICK_RUNNING;
    restore_interrupts(previous);
}

static void on_systick(void)
{
    ticks_before_period += period;
    if (watchdog_periods != 0 && --periods_left == 0) {
        periods_left = watchdog_periods;
        tvmicro_watchdog(interrupted()->pc, interrupted()->lr);
    }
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
    __asm__ volatile("dsb");
    AIRCR = AIRCR_SYSRESETREQ;
    for (;;) {
    }
}

static void on_fault(void)
{
    const exception_frame *frame = interrupted();
    tvmicro_fault_report report = {.kind = TVMICRO_FAULT_HARD};
#if __ARM_ARCH >= 7
    report.status = CFSR;
    report.address = report.status & CFSR_MMARVALID ? MMFAR : report.status & CFSR_BFARVALID ? BFAR : 0;
#endif
    bool overflowed = (const uint32_t *)frame < tvmicro_stack_limit;
    if (overflowed || report.status & CFSR_STACKING) {
        report.kind = TVMICRO_FAULT_STACK; /* the core had nowhere to save its place */
    } else if ((const uint32_t *)frame < tvmicro_stack_top) {
        report.pc = frame->pc;
        report.lr = frame->lr;
    }
    tvmicro_fault(&report);
}

/* Makes flash read-only and guards the stack. Armv6-M needs neither: there, nothing lies below RAM. */
static void protect_memory(void)
{
#if __ARM_ARCH >= 8
    __asm__ volatile("msr psplim, %0" : : "r"(tvmicro_stack_limit));
    MPU_MAIR0 = 0xAA; /* normal memory, write-through */
    MPU_RNR = 0;
    MPU_RBAR = BOARD_FLASH_AT | 3u << 1; /* read-only */
    MPU_RASR = ((BOARD_FLASH_AT + BOARD_FLASH_SIZE - 1) & ~31u) | 1;
    if (BOARD_FLASH_AT != 0) { /* null pointers lead to the vectors, or to an alias of flash */
        MPU_RNR = 1;
        MPU_RBAR = 3u << 1;
        MPU_RASR = 0xFFE0u | 1;
    }
#elif __ARM_ARCH == 7
    const uint32_t guard_bits = 24, flash_bits = 32 - (uint32_t)__builtin_clz(BOARD_FLASH_SIZE - 1);
    MPU_RNR = 0;
    MPU_RBAR = BOARD_FLASH_AT;
    MPU_RASR = 6u << 24 | 1u << 17 | (flash_bits - 1) << 1 | 1; /* read-only, write-through */
    MPU_RNR = 1;
    MPU_RBAR = ((uint32_t)tvmicro_stack_limit >> guard_bits << guard_bits) - (1u << guard_bits);
    MPU_RASR = (guard_bits - 1) << 1 | 1; /* no access */
#endif
#if __ARM_ARCH >= 7
    MPU_CTRL = 5; /* on, with the default map everywhere else */
#endif
}

__attribute__((used)) static void boot(void)
{
#if defined(__ARM_FP) || defined(__ARM_FEATURE_MVE)
    CPACR |= 0xFu << 20;
#endif
    protect_memory();
    __asm__ volatile("dsb\n isb" : : : "memory");
    memcpy(tvmicro_data, tvmicro_data_image, (size_t)(tvmicro_data_end - tvmicro_data));
    memset(tvmicro_bss, 0, (size_t)(tvmicro_bss_end - tvmicro_bss));
    tvmicro_uart_init();
    SYST_CVR = 0;
    tvmicro_port_watchdog(0);
    tvmicro_main();
    for (;;) {
        __asm__ volatile("wfi");
    }
}

__attribute__((naked)) void tvmicro_start(void)
{
    __asm__(".syntax unified\n"
            "ldr r0, =tvmicro_stack_top\n"
            "msr psp, r0\n"
            "movs r0, #2\n"
            "msr control, r0\n"
            "isb\n"
            "bl boot\n"
            ".ltorg");
}

__attribute__((used, section(".vectors"))) static const struct {
    uint32_t *stack;
    void (*reset)(void), (*faults[13])(void), (*systick)(void);
} vectors = {
    tvmicro_handler_stack_top,
    tvmicro_start,
    {on_fault, on_fault, on_fault, on_fault, on_fault, on_fault, on_fault, on_fault, on_fault, on_fault, on_fault,
     on_fault, on_fault},
    on_systick,
};
