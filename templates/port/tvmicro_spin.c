/* A loop of known length, by which `tvmicro doctor` checks a port's clock. */
#include <stdint.h>

void tvmicro_spin(int32_t rounds);

void tvmicro_spin(int32_t rounds)
{
#ifdef __thumb__
    __asm__ volatile(".syntax unified\n1: subs %0, #1\n bne 1b" : "+l"(rounds) : : "cc");
#else
    for (volatile int32_t left = rounds; left > 0; left--) {
    }
#endif
}
