/* Runs a function under watch: its time, its deepest stack, and whether it hangs. */
#ifndef TVMICRO_CALL_H
#define TVMICRO_CALL_H

#include "tvmicro_server.h"

typedef struct {
    uint64_t ticks;    /* of all the calls */
    uint64_t overhead; /* of as many calls of an empty function */
    uint32_t stack;    /* bytes */
} tvmicro_measurement;

/* The timeout applies to each of the calls. Does not return after a hang or a stack overflow. */
tvmicro_measurement tvmicro_call(tvmicro_entry entry, const tvmicro_argument *arguments, uint32_t number,
                                 uint32_t timeout_ms);

#endif
