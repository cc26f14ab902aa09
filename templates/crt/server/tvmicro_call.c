#include "tvmicro_call.h"

#include "tvmicro_port.h"

#define PAINT 0xC5A3E1D7u
#define OWN_FRAME __attribute__((noinline, no_sanitize_address))

#if defined(__x86_64__)
#define READ_STACK_POINTER(sp) __asm__ volatile("mov %%rsp, %0" : "=r"(sp))
#elif defined(__arm__) || defined(__aarch64__)
#define READ_STACK_POINTER(sp) __asm__ volatile("mov %0, sp" : "=r"(sp))
#elif defined(__riscv)
#define READ_STACK_POINTER(sp) __asm__ volatile("mv %0, sp" : "=r"(sp))
#else
#define READ_STACK_POINTER(sp) ((sp) = (uint32_t *)__builtin_frame_address(0) - 64)
#endif

/* The loop runs this far below its caller, so that reading the clock leaves no mark on the paint. */
#define CLOCK_STACK (64 * sizeof(void *))

static volatile uint32_t calls_left, calls_left_before;
static uint32_t *stack_top;

static void nothing(const tvmicro_argument *arguments)
{
    (void)arguments;
}

/* The entry is volatile so that the empty function is called just as the real one is. */
OWN_FRAME static void repeat(volatile tvmicro_entry entry, const tvmicro_argument *arguments, uint32_t number)
{
    uint8_t gap[CLOCK_STACK];
    __asm__ volatile("" : : "r"(gap) : "memory");
    READ_STACK_POINTER(stack_top);
    for (; number != 0; number--) {
        calls_left = number;
        entry(arguments);
    }
    calls_left = 0;
}

OWN_FRAME static uint64_t clocked(tvmicro_entry entry, const tvmicro_argument *arguments, uint32_t number)
{
    uint64_t start = tvmicro_port_ticks();
    repeat(entry, arguments, number);
    return tvmicro_port_ticks() - start;
}

OWN_FRAME static void paint(volatile uint32_t *word)
{
    while (word < stack_top) {
        *word++ = PAINT;
    }
}

OWN_FRAME static uint32_t depth(const volatile uint32_t *word)
{
    while (word < stack_top && *word == PAINT) {
        word++;
    }
    return (uint32_t)((uintptr_t)stack_top - (uintptr_t)word);
}

tvmicro_measurement tvmicro_call(tvmicro_entry entry, const tvmicro_argument *arguments, uint32_t number,
                                 uint32_t timeout_ms)
{
    tvmicro_measurement result;
    uint32_t *limit = tvmicro_port_stack_limit();
    tvmicro_port_watchdog(0); /* a port may align its clock here, so that timings repeat exactly */
    result.overhead = clocked(nothing, arguments, number);
    if (limit != NULL) {
        paint(limit);
    }
    calls_left_before = number;
    tvmicro_port_watchdog(timeout_ms);
    result.ticks = clocked(entry, arguments, number);
    result.stack = limit != NULL ? depth(limit) : 0;
    tvmicro_port_watchdog(0);
    if (result.stack == (uintptr_t)stack_top - (uintptr_t)limit) { /* for ports that have no guard of their own */
        tvmicro_fault(&(tvmicro_fault_report){.kind = TVMICRO_FAULT_STACK});
    }
    return result;
}

void tvmicro_watchdog(uintptr_t pc, uintptr_t lr)
{
    if (calls_left != 0 && calls_left == calls_left_before) {
        tvmicro_fault(&(tvmicro_fault_report){.kind = TVMICRO_FAULT_HANG, .pc = pc, .lr = lr});
    }
    calls_left_before = calls_left;
}
