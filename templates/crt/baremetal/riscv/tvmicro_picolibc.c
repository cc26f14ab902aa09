/* What picolibc needs for printf, assert, malloc and abort. The linker drops whatever is not used. */
#include <stdio.h>

#include "tvmicro_port.h"

#define MALLOC_POOL 8192

static int put(char character, FILE *file)
{
    (void)file;
    tvmicro_port_write((const uint8_t *)&character, 1);
    return (unsigned char)character;
}

static FILE console = FDEV_SETUP_STREAM(put, NULL, NULL, _FDEV_SETUP_WRITE);
FILE *const stdin = &console, *const stdout = &console, *const stderr = &console;

void *sbrk(ptrdiff_t growth)
{
    static uint64_t pool[MALLOC_POOL / 8];
    static ptrdiff_t used;
    if (growth > MALLOC_POOL - used) {
        return (void *)-1;
    }
    used += growth;
    return (uint8_t *)pool + used - growth;
}

void abort(void)
{
    tvmicro_fault(&(tvmicro_fault_report){.kind = TVMICRO_FAULT_ABORT, .lr = (uintptr_t)__builtin_return_address(0)});
}

void _exit(int status)
{
    (void)status;
    tvmicro_port_reset();
}
