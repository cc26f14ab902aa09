/* What newlib needs for printf, assert and abort. The linker drops whatever is not used. */
#include <errno.h>
#include <sys/stat.h>

#include "tvmicro_port.h"

#define MALLOC_POOL 8192

int _write(int file, const char *text, int count)
{
    (void)file;
    tvmicro_port_write((const uint8_t *)text, (size_t)count);
    return count;
}

void *_sbrk(ptrdiff_t growth)
{
    static uint64_t pool[MALLOC_POOL / 8];
    static ptrdiff_t used;
    if (growth > MALLOC_POOL - used) {
        errno = ENOMEM;
        return (void *)-1;
    }
    used += growth;
    return (uint8_t *)pool + used - growth;
}

int _fstat(int file, struct stat *status)
{
    (void)file;
    *status = (struct stat){.st_mode = S_IFCHR};
    return 0;
}

int _isatty(int file)
{
    (void)file;
    return 1;
}

int _read(int file, char *text, int count)
{
    (void)file, (void)text, (void)count;
    return 0;
}

int _lseek(int file, int offset, int whence)
{
    (void)file, (void)offset, (void)whence;
    return -1;
}

int _close(int file)
{
    (void)file;
    return -1;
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
