/* What the RPC server serves. tvmicro generates the one definition of tvmicro_served. */
#ifndef TVMICRO_SERVER_H
#define TVMICRO_SERVER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TVMICRO_MAX_ARGUMENTS 24u
#define TVMICRO_BY_VALUE 0xFFFFu

/* Declares a function by its name for the linker, which cannot clash with any name in C. */
#define TVMICRO_TEXT(text) #text
#define TVMICRO_EXPANDED(macro) TVMICRO_TEXT(macro)
#define TVMICRO_SYMBOL(name) __asm__(TVMICRO_EXPANDED(__USER_LABEL_PREFIX__) #name)

typedef union {
    void *array;
    int32_t value;
} tvmicro_argument;

typedef void (*tvmicro_entry)(const tvmicro_argument *arguments);

typedef struct {
    uint16_t dtype;
    uint16_t rank; /* or TVMICRO_BY_VALUE */
    const uint32_t *shape;
} tvmicro_parameter;

typedef struct {
    tvmicro_entry entry;
    uint32_t parameter_count;
    const tvmicro_parameter *parameters;
} tvmicro_function;

typedef struct {
    uint32_t build_id[2];
    const char *description; /* JSON */
    uint32_t description_size;
    const tvmicro_function *functions;
    uint32_t function_count;
    uint8_t *request, *reply; /* each has room for frame_size bytes and a CRC */
    uint32_t frame_size;
} tvmicro_module;

extern const tvmicro_module tvmicro_served;

/* In place of tvmicro_main, for a port that keeps the main loop to itself. */
void tvmicro_server_begin(bool port_resets);
void tvmicro_server_feed(const uint8_t *bytes, size_t count);

#endif
