/* a * b / 2^31, rounded half up, from products of halves. */
UNUSED static inline int32_t high_product(int32_t a, int32_t b)
{
    const uint32_t a_low = (uint16_t)a, b_low = (uint16_t)b;
    const int32_t first = (a >> 16) * (int32_t)b_low + (int32_t)(a_low * b_low >> 16);
    const int32_t second = (int32_t)a_low * (b >> 16) + (uint16_t)first;
    const uint32_t high = (uint32_t)((a >> 16) * (b >> 16) + (first >> 16));
    return (int32_t)(2 * high + (uint32_t)(((second >> 14) + 1) >> 1));
}

/* The same, where |a| is at most 255 * 255 and b is not negative. */
UNUSED static inline int32_t short_product(int32_t a, int32_t b)
{
    const int32_t low = (int16_t)b, high = (b >> 16) + (low < 0);
    return (a * high + (a * low >> 16) + 0x4000) >> 15;
}
