/* a * b / 2^31, rounded half up. */
static inline int32_t fixed_multiply(int32_t a, int32_t b)
{
    return (int32_t)(((int64_t)a * b + (1 << 30)) >> 31);
}

/* value * multiplier * 2^(shift - 31), rounded twice as TFLite Micro does it. */
UNUSED static inline int32_t fixed_rescale(int32_t value, int32_t multiplier, int32_t shift)
{
    if (shift >= 0) {
        return fixed_multiply((int32_t)((uint32_t)value << shift), multiplier);
    }
    const int32_t product = fixed_multiply(value, multiplier);
    const int32_t halves = (product - (product < 0)) >> (-shift - 1);
    return (halves >> 1) + (halves & 1);
}
