/* All that newlib's libm needs of a C library. */
#include <errno.h>

int *__errno(void)
{
    return &errno;
}
