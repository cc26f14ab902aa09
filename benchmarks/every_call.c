/* Makes one of the yardstick's QEMU plugins, which COUNTER names, count every call and not only the first.
 *
 * Where that would end QEMU, this notes its clock in calls.txt and goes on. Each call finds the caches empty, as after
 * other work.
 */
#include <stdio.h>
#include <unistd.h>

static void call_ended(int status);
#define _exit call_ended
#include COUNTER
#undef _exit

static void call_ended(int status)
{
    FILE *calls = fopen("calls.txt", "a");
    if (status || !calls)
        _exit(1);
#ifdef SETTINGS
    fprintf(calls, "%ld\n", now);
    for (size_t i = 0; i < op_count; i++)
        ops[i].runs = 0; /* or each call would list them all again */
    free(icache.lines), free(dcache.lines);
    icache = new_cache(chip.icache, chip.iways), dcache = new_cache(chip.dcache, chip.dways);
#else
    fprintf(calls, "%lu\n", weighted);
#endif
    fclose(calls);
    return_address = 0;
}
