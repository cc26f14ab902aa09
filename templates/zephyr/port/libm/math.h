/* Adds the toolchain's libm to the math.h of Zephyr's minimal C library. */
#ifndef PORT_LIBM_MATH_H
#define PORT_LIBM_MATH_H

#include_next <math.h>

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define isfinite(x) __builtin_isfinite(x)
#define isinf(x) __builtin_isinf(x)
#define isnan(x) __builtin_isnan(x)
#define signbit(x) __builtin_signbit(x)

float acosf(float), asinf(float), atanf(float), atan2f(float, float), cosf(float), sinf(float), tanf(float);
float coshf(float), sinhf(float), tanhf(float), erff(float), erfcf(float);
float expf(float), exp2f(float), expm1f(float), logf(float), log2f(float), log10f(float), log1pf(float);
float cbrtf(float), hypotf(float, float), powf(float, float), sqrtf(float);
float ceilf(float), floorf(float), nearbyintf(float), rintf(float), roundf(float), truncf(float);
float copysignf(float, float), fabsf(float), fmaxf(float, float), fminf(float, float), fmodf(float, float);
float fmaf(float, float, float), frexpf(float, int *), ldexpf(float, int);
long lrintf(float), lroundf(float);

double cos(double), sin(double), tanh(double), exp(double), log(double), pow(double, double), sqrt(double);
double ceil(double), fabs(double), floor(double), round(double), frexp(double, int *), ldexp(double, int);

#endif
