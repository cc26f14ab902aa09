/* Decodes standard input. For each frame, prints its verdict or its message, and then that message encoded again. */
#include <stdio.h>

#include "tvmicro_frame.h"

static void print_hex(const uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        printf("%02x", bytes[i]);
    }
}

int main(void)
{
    uint8_t buffer[1024 + TVMICRO_CRC_SIZE];
    tvmicro_decoder decoder = {.buffer = buffer, .capacity = sizeof buffer};
    for (int byte; (byte = getchar()) != EOF;) {
        size_t size;
        tvmicro_frame frame = tvmicro_decode(&decoder, (uint8_t)byte, &size);
        if (frame == TVMICRO_FRAME_OK) {
            print_hex(buffer, size);
            putchar(' ');
            tvmicro_encode(buffer, size, print_hex);
            putchar('\n');
        } else if (frame != TVMICRO_FRAME_PENDING) {
            puts(frame == TVMICRO_FRAME_CORRUPT ? "corrupt" : "too-large");
        }
    }
    return 0;
}
