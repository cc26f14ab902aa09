/* Four int8 values, at an address that is a multiple of four. */
#if defined(__GNUC__)
typedef uint32_t __attribute__((may_alias)) lanes_t;
#else
typedef uint32_t lanes_t;
#endif

UNUSED static inline uint32_t lanes_max(uint32_t a, uint32_t b)
{
#if defined(__GNUC__) && defined(__ARM_FEATURE_SIMD32)
    uint32_t larger;
    __asm__("ssub8 %0, %1, %2\n\tsel %0, %1, %2" : "=&r"(larger) : "r"(a), "r"(b) : "cc");
    return larger;
#else
    /* Where the signs differ, b's sign says that a is larger. Elsewhere the low seven bits do. */
    const uint32_t signs = 0x80808080u, differ = a ^ b, low = (a | signs) - (b & ~signs);
    const uint32_t larger = (low ^ ((low ^ b) & differ)) & signs;
    return b ^ (differ & ((larger << 1) - (larger >> 7)));
#endif
}

UNUSED static inline uint32_t halves_max(uint32_t a, uint32_t b)
{
#if defined(__GNUC__) && defined(__ARM_FEATURE_SIMD32)
    uint32_t larger;
    __asm__("ssub16 %0, %1, %2\n\tsel %0, %1, %2" : "=&r"(larger) : "r"(a), "r"(b) : "cc");
    return larger;
#else
    return (((int16_t)a > (int16_t)b ? a : b) & 0xFFFFu) | (((int32_t)a > (int32_t)b ? a : b) & 0xFFFF0000u);
#endif
}
