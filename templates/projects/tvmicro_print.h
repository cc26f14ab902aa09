/* Text on the serial link, without the weight of printf. */
#ifndef TVMICRO_PRINT_H
#define TVMICRO_PRINT_H

#include <stdint.h>

void print_text(const char *text);
void print_integer(int64_t value);

/* With 1 to 6 places after the point. */
void print_float(float value, int places);

/* A count of the port's ticks in units of which a second has `per_second`. */
uint64_t ticks_in(uint64_t ticks, uint32_t per_second);

#endif
