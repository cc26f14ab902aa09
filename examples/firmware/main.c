/* A port for Arm's MPS2 AN386, with a polled UART and a free-running timer. */
#include "tvmicro.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define TIMER_CTRL REGISTER(0x40000000)
#define TIMER_VALUE REGISTER(0x40000004)
#define TIMER_RELOAD REGISTER(0x40000008)
#define UART_DATA REGISTER(0x40004000)
#define UART_STATE REGISTER(0x40004004)
#define UART_CTRL REGISTER(0x40004008)
#define UART_BAUDDIV REGISTER(0x40004010)
#define CLOCK_HZ 25000000u

enum { TX = 1, RX = 2 };

static size_t my_read(void *context, uint8_t *to, size_t most)
{
    size_t count = 0;
    (void)context;
    while (count < most && UART_STATE & RX) {
        to[count++] = (uint8_t)UART_DATA;
    }
    return count;
}

static void my_write(void *context, const uint8_t *from, size_t count)
{
    (void)context;
    for (size_t i = 0; i < count; i++) {
        while (UART_STATE & TX) {
        }
        UART_DATA = from[i];
    }
}

static uint32_t my_ticks(void *context)
{
    (void)context;
    return ~TIMER_VALUE; /* the timer counts down */
}

#if HOOKS
#define SYST_CSR REGISTER(0xE000E010)
#define SYST_RVR REGISTER(0xE000E014)
#define AIRCR REGISTER(0xE000ED0C)
#define CFSR REGISTER(0xE000ED28)

/* Hands on the registers that the core saved. Under an RTOS they lie at psp, not msp. */
#define WITH_FRAME(function) __asm__("mrs r0, msp\n b " #function)
enum { LR = 5, PC = 6 };

extern uint8_t stack_bottom[];

__attribute__((used)) static void crashed(const uint32_t *frame)
{
    tvmicro_crashed(frame[PC], frame[LR], CFSR, 0);
}

__attribute__((used)) static void ticked(const uint32_t *frame)
{
    tvmicro_watch(frame[PC]);
}

__attribute__((naked)) void hard_fault_handler(void)
{
    WITH_FRAME(crashed);
}

__attribute__((naked)) void systick_handler(void)
{
    WITH_FRAME(ticked);
}

static void my_reset(void *context)
{
    (void)context;
    AIRCR = 0x05FA0004;
}
#endif

int main(void)
{
    static uint8_t memory[256 * 1024] __attribute__((aligned(16)));
    static const struct tvmicro_io io = {
        .read = my_read,
        .write = my_write,
        .ticks = my_ticks,
        .ticks_per_second = CLOCK_HZ,
#if HOOKS
        .reset = my_reset,
        .stack_limit = stack_bottom,
#endif
    };

    UART_BAUDDIV = CLOCK_HZ / 115200;
    UART_CTRL = TX | RX;
    TIMER_RELOAD = UINT32_MAX;
    TIMER_CTRL = 1;
#if HOOKS
    SYST_RVR = CLOCK_HZ / 10;
    SYST_CSR = 7;
#endif
    tvmicro_begin(&io, memory, sizeof memory);
    for (;;) {
        tvmicro_poll();
    }
}
