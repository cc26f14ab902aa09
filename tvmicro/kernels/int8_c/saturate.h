/* GCC finds SSAT only where a function has one clamp. */
#ifdef __ARM_FEATURE_SAT
UNUSED static inline int32_t saturate8(int32_t value)
{
    __asm__("ssat %0, #8, %1" : "=r"(value) : "r"(value));
    return value;
}

UNUSED static inline int32_t saturate16(int32_t value)
{
    __asm__("ssat %0, #16, %1" : "=r"(value) : "r"(value));
    return value;
}
#else
UNUSED static inline int32_t saturate8(int32_t value)
{
    return value < -128 ? -128 : value > 127 ? 127 : value;
}

UNUSED static inline int32_t saturate16(int32_t value)
{
    return value < -32768 ? -32768 : value > 32767 ? 32767 : value;
}
#endif
