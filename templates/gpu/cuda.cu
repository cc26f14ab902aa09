/* The part of OpenCL's C that the kernels use. */
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
#define int64_t long long
#define uint64_t unsigned long long
#define UNUSED
#define NOINLINE
#ifndef NAN
#define NAN __int_as_float(0x7fc00000)
#define INFINITY __int_as_float(0x7f800000)
#endif
#define get_global_id(axis) (blockIdx.x * blockDim.x + threadIdx.x)
#define barrier(fence) __syncthreads()

template <int N> struct __align__(4 * N) floats {
    float lane[N];
    floats() = default;
    __device__ floats(float value) { for (int i = 0; i < N; i++) lane[i] = value; }
};
#define float2 floats<2>
#define float4 floats<4>
#define BY_LANES(head, value) \
    template <int N> __device__ floats<N> head { for (int i = 0; i < N; i++) a.lane[i] = value; return a; }
__device__ inline float at_least(float value, float low) { return value < low ? low : value; }
__device__ inline float at_most(float value, float high) { return high < value ? high : value; }
BY_LANES(operator+(floats<N> a, floats<N> b), a.lane[i] + b.lane[i])
BY_LANES(operator*(floats<N> a, floats<N> b), a.lane[i] * b.lane[i])
BY_LANES(operator*(floats<N> a, float b), a.lane[i] * b)
BY_LANES(at_least(floats<N> a, floats<N> b), at_least(a.lane[i], b.lane[i]))
BY_LANES(at_most(floats<N> a, floats<N> b), at_most(a.lane[i], b.lane[i]))
template <int N> __device__ void operator+=(floats<N> &a, floats<N> b) { a = a + b; }
template <int N> __device__ void operator*=(floats<N> &a, float b) { a = a * b; }

/* A tensor is only sure to be aligned to one float. */
template <int N> __device__ floats<N> vload(int, const float *from)
{
    if ((uint64_t)from % (4 * N) == 0) return *(const floats<N> *)from;
    floats<N> value;
    for (int i = 0; i < N; i++) value.lane[i] = from[i];
    return value;
}

template <int N> __device__ void vstore(floats<N> value, int, float *to)
{
    if ((uint64_t)to % (4 * N) == 0) *(floats<N> *)to = value;
    else for (int i = 0; i < N; i++) to[i] = value.lane[i];
}
#define vload2 vload<2>
#define vload4 vload<4>
#define vstore2 vstore<2>
#define vstore4 vstore<4>
