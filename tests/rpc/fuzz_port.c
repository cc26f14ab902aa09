/* A port for fuzzing. Every heap region is an object of its own, so AddressSanitizer sees any step outside one. */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

#include "tvmicro_port.h"

static jmp_buf power_on;
static uint8_t fast[700], useless[40], slow[3000];
static uint32_t *stack_limit;

size_t tvmicro_port_read(uint8_t *bytes, size_t capacity)
{
    size_t count = fread(bytes, 1, capacity, stdin);
    if (count == 0) {
        exit(EXIT_SUCCESS);
    }
    return count;
}

void tvmicro_port_write(const uint8_t *bytes, size_t count)
{
    fwrite(bytes, 1, count, stdout);
}

uint64_t tvmicro_port_ticks(void)
{
    return 0;
}

uint32_t tvmicro_port_ticks_per_second(void)
{
    return 1000;
}

void tvmicro_port_watchdog(uint32_t milliseconds)
{
    (void)milliseconds;
}

uint8_t *tvmicro_port_heap(unsigned index, size_t *size)
{
    *size = index == 0 ? sizeof fast - 3 : index == 1 ? sizeof useless : sizeof slow;
    return index == 0 ? fast + 3 : index == 1 ? useless : index == 2 ? slow : NULL;
}

uint32_t *tvmicro_port_stack_limit(void)
{
    return stack_limit;
}

void tvmicro_port_reset(void)
{
    longjmp(power_on, 1);
}

int main(void)
{
    stack_limit = (uint32_t *)__builtin_frame_address(0) - 8192;
    setjmp(power_on);
    tvmicro_main();
}
