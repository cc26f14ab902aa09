// The little of Arduino's interface that the sketches use.
#pragma once
#include <stddef.h>
#include <stdint.h>

inline volatile uint32_t *const UART = (volatile uint32_t *)0x40004000, *const TIMER = (volatile uint32_t *)0x40000000;

inline struct Uart {
    void begin(unsigned long) { UART[4] = 217, UART[2] = 3, TIMER[2] = ~0u, TIMER[0] = 1; }
    int available() { return UART[1] >> 1 & 1; }
    int read() { return available() ? (int)UART[0] : -1; }
    void write(uint8_t byte)
    {
        while (UART[1] & 1) {
        }
        UART[0] = byte;
    }
    void write(const uint8_t *bytes, size_t count)
    {
        while (count--) write(*bytes++);
    }
    void print(const char *text)
    {
        while (*text) write(*text++);
    }
    void digits(unsigned long number)
    {
        if (number > 9) digits(number / 10);
        write('0' + number % 10);
    }
    void println(unsigned long number) { digits(number), print("\r\n"); }
} Serial;

inline unsigned long micros() { return ~TIMER[1] / 25; }

inline void delay(unsigned long) { __asm__ volatile("wfi"); }

void setup(), loop();
