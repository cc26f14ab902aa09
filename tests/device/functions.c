/* Functions that behave, and functions that do not. Tests find a line by the comment on it. */
#include <assert.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "tvmicro_port.h"

void accumulate(int32_t *total, int32_t step)
{
    total[0] += step;
    total[1] += 1;
}

void spin(int32_t rounds)
{
#ifdef __arm__
    __asm__ volatile(".syntax unified\n1: subs %0, #1\n bne 1b" : "+l"(rounds) : : "cc");
#elif defined(__riscv)
    __asm__ volatile("1: addi %0, %0, -1\n bnez %0, 1b" : "+r"(rounds));
#else
    for (volatile int32_t i = 0; i < rounds; i++) {
    }
#endif
}

void use_stack(void)
{
    volatile uint8_t bytes[1000];
    for (unsigned i = 0; i < sizeof bytes; i++) {
        bytes[i] = 0;
    }
}

void chatter(int32_t number)
{
    char line[32];
    tvmicro_port_write((const uint8_t *)line, (size_t)snprintf(line, sizeof line, "raw %d\r\n", (int)number));
    printf("printed %d\n", (int)number);
}

void address_of(uint8_t *array, uint32_t *address)
{
    *address = (uint32_t)(uintptr_t)array;
}

__attribute__((noinline)) static void store(volatile int32_t *address)
{
    *address = 1; /* wild store */
}

void wild_store(int32_t address)
{
    store((volatile int32_t *)(intptr_t)address);
}

void bad_instruction(void)
{
    __builtin_trap(); /* trap */
}

void unaligned_load(uint8_t *bytes, int32_t offset)
{
    bytes[0] = (uint8_t)*(volatile uint32_t *)(void *)(bytes + offset); /* unaligned load */
}

void failed_assertion(int32_t value)
{
    assert(value == 0);
}

__attribute__((noinline)) static int32_t descend(int32_t depth)
{
    volatile int32_t frame[16] = {depth};
    return depth == 0 ? 0 : descend(depth - 1) + frame[0];
}

void recurse(int32_t depth)
{
    volatile int32_t result = descend(depth);
    (void)result;
}

void write_at(int8_t *bytes, int32_t index)
{
    bytes[index] = 0;
}

__attribute__((noinline)) static void forever(void)
{
    for (;;) { __asm__ volatile(""); } /* endless loop */
}

void hang(void)
{
    forever();
}

void hang_unwatched(void)
{
    tvmicro_port_watchdog(0);
    forever();
}

void restart(void)
{
    tvmicro_port_reset();
}
