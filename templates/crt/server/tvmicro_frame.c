#include "tvmicro_frame.h"

#define LONGEST_RUN 254u
#define FULL_BLOCK 255u

#define CRC_BIT(c) ((c) >> 1 ^ ((c) & 1u ? 0xEDB88320u : 0u))
#define CRC_NIBBLE(n) CRC_BIT(CRC_BIT(CRC_BIT(CRC_BIT(n))))
#define CRC_ROW(n) CRC_NIBBLE(n), CRC_NIBBLE(n + 1u), CRC_NIBBLE(n + 2u), CRC_NIBBLE(n + 3u)

uint32_t tvmicro_crc32(const uint8_t *bytes, size_t count)
{
    static const uint32_t table[16] = {CRC_ROW(0u), CRC_ROW(4u), CRC_ROW(8u), CRC_ROW(12u)};
    uint32_t crc = 0xFFFFFFFFu;
    for (size_t i = 0; i < count; i++) {
        crc ^= bytes[i];
        crc = crc >> 4 ^ table[crc & 15];
        crc = crc >> 4 ^ table[crc & 15];
    }
    return ~crc;
}

static void append(tvmicro_decoder *decoder, uint8_t byte)
{
    if (decoder->size < decoder->capacity) {
        decoder->buffer[decoder->size] = byte;
    }
    if (decoder->size <= decoder->capacity) {
        decoder->size++;
    }
}

static tvmicro_frame verdict(const tvmicro_decoder *decoder, size_t *size)
{
    if (decoder->code == 0) {
        return TVMICRO_FRAME_PENDING;
    }
    if (decoder->size > decoder->capacity) {
        return TVMICRO_FRAME_TOO_LARGE;
    }
    if (decoder->remaining != 0 || decoder->size <= TVMICRO_CRC_SIZE) {
        return TVMICRO_FRAME_CORRUPT;
    }
    *size = decoder->size - TVMICRO_CRC_SIZE;
    bool intact = tvmicro_crc32(decoder->buffer, *size) == tvmicro_load32(decoder->buffer + *size);
    return intact ? TVMICRO_FRAME_OK : TVMICRO_FRAME_CORRUPT;
}

tvmicro_frame tvmicro_decode(tvmicro_decoder *decoder, uint8_t byte, size_t *size)
{
    if (byte == 0) {
        tvmicro_frame result = verdict(decoder, size);
        decoder->size = decoder->code = decoder->remaining = 0;
        return result;
    }
    if (decoder->remaining != 0) {
        decoder->remaining--;
        append(decoder, byte);
    } else {
        if (decoder->code != 0 && decoder->code != FULL_BLOCK) {
            append(decoder, 0);
        }
        decoder->code = byte;
        decoder->remaining = (uint8_t)(byte - 1);
    }
    return TVMICRO_FRAME_PENDING;
}

void tvmicro_encode(uint8_t *message, size_t size, void (*write)(const uint8_t *bytes, size_t count))
{
    static const uint8_t delimiter = 0;
    const uint8_t *next = message, *end = message + size + TVMICRO_CRC_SIZE;
    tvmicro_store32(message + size, tvmicro_crc32(message, size));
    write(&delimiter, 1);
    for (;;) {
        size_t run = 0;
        while (run < LONGEST_RUN && next + run < end && next[run] != 0) {
            run++;
        }
        uint8_t code = (uint8_t)(run + 1);
        write(&code, 1);
        write(next, run);
        next += run;
        if (next == end) {
            break;
        }
        next += code != FULL_BLOCK;
    }
    write(&delimiter, 1);
}
