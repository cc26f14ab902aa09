/* What the kernels use beyond OpenCL 1.2. */
typedef char int8_t;
typedef uchar uint8_t;
typedef short int16_t;
typedef ushort uint16_t;
typedef int int32_t;
typedef uint uint32_t;
typedef long int64_t;
typedef ulong uint64_t;
#define UNUSED __attribute__((unused))
#define NOINLINE
#define at_least(value, low) ((value) < (low) ? (low) : (value))
#define at_most(value, high) ((high) < (value) ? (high) : (value))
#define memcpy(to, from, count) for (int n_ = 0; n_ < (count); n_++) ((__global char *)(to))[n_] = ((__global const char *)(from))[n_]
#define memset(to, byte, count) for (int n_ = 0; n_ < (count); n_++) ((__global char *)(to))[n_] = (byte)
