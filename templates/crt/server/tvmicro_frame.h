/* Frames of docs/internals/wire-format.md: a message and its CRC-32, COBS-encoded, between zero bytes. No I/O. */
#ifndef TVMICRO_FRAME_H
#define TVMICRO_FRAME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TVMICRO_CRC_SIZE 4u

typedef enum { TVMICRO_FRAME_PENDING, TVMICRO_FRAME_OK, TVMICRO_FRAME_CORRUPT, TVMICRO_FRAME_TOO_LARGE } tvmicro_frame;

/* The caller lends the buffer, which holds a message and its CRC, and zeroes the rest. */
typedef struct {
    uint8_t *buffer;
    size_t capacity;
    size_t size;
    uint8_t code, remaining;
} tvmicro_decoder;

uint32_t tvmicro_crc32(const uint8_t *bytes, size_t count);

/* After TVMICRO_FRAME_OK, the buffer starts with a message of *size bytes. */
tvmicro_frame tvmicro_decode(tvmicro_decoder *decoder, uint8_t byte, size_t *size);

/* The CRC is put after the message, so its buffer has room for that. */
void tvmicro_encode(uint8_t *message, size_t size, void (*write)(const uint8_t *bytes, size_t count));

static inline uint32_t tvmicro_load32(const uint8_t *bytes)
{
    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

static inline void tvmicro_store32(uint8_t *bytes, uint32_t value)
{
    for (unsigned i = 0; i < 4; i++) {
        bytes[i] = (uint8_t)(value >> 8 * i);
    }
}

#endif
