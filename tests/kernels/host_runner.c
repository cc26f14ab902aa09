/* Runs a bench's steps as standard input says, under AddressSanitizer, with all but their operands poisoned. */
#include <sanitizer/asan_interface.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

void bench_run_step(void *arena, int32_t step, int32_t first, int32_t rows);

static int32_t next(void)
{
    int32_t word = 0;
    return fread(&word, sizeof word, 1, stdin) ? word : 0;
}

int main(void)
{
    for (int32_t size; (size = next());) {
        uint8_t *arena = malloc(size);
        if (!fread(arena, size, 1, stdin))
            abort();
        ASAN_POISON_MEMORY_REGION(arena, size);
        for (int32_t places = next(); places; places--) {
            const int32_t start = next(), stop = next();
            ASAN_UNPOISON_MEMORY_REGION(arena + start, stop - start);
        }
        for (int32_t calls = next(); calls; calls--) {
            const int32_t step = next(), first = next(), rows = next();
            bench_run_step(arena, step, first, rows);
        }
        ASAN_UNPOISON_MEMORY_REGION(arena, size);
        fwrite(arena, size, 1, stdout);
        free(arena);
    }
    return 0;
}
