#include "tvmicro_print.h"

#include <math.h>
#include <string.h>

#include "tvmicro_port.h"

void print_text(const char *text)
{
    tvmicro_port_write((const uint8_t *)text, strlen(text));
}

static void print_digits(uint64_t value, int least)
{
    char text[21] = {0}, *first = text + 20;

    for (; value != 0 || least > 0; value /= 10, least--) {
        *--first = (char)('0' + value % 10);
    }
    print_text(first);
}

void print_integer(int64_t value)
{
    print_text(value < 0 ? "-" : "");
    print_digits(value < 0 ? 0u - (uint64_t)value : (uint64_t)value, 1);
}

void print_float(float value, int places)
{
    uint32_t scale = 1;
    int exponent = 0;

    print_text(value < 0 ? "-" : "");
    value = fabsf(value);
    if (!isfinite(value)) {
        print_text(isnan(value) ? "nan" : "inf");
        return;
    }
    for (int i = 0; i < places; i++) {
        scale *= 10;
    }
    for (; value >= 1e9f; exponent++) {
        value /= 10;
    }

    uint32_t whole = (uint32_t)value;
    uint32_t fraction = (uint32_t)((value - (float)whole) * (float)scale + 0.5f);

    print_digits(whole + fraction / scale, 1);
    print_text(".");
    print_digits(fraction % scale, places);
    if (exponent > 0) {
        print_text("e");
        print_integer(exponent);
    }
}

uint64_t ticks_in(uint64_t ticks, uint32_t per_second)
{
    uint32_t rate = tvmicro_port_ticks_per_second();

    return ticks / rate * per_second + ticks % rate * per_second / rate;
}
