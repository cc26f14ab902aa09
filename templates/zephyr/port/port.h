/* What the files of the Zephyr port share. */
#ifndef PORT_H
#define PORT_H

#include <zephyr/kernel.h>

#if __has_include(<cmsis_core.h>)
#include <cmsis_core.h>
#else /* before Zephyr 3.5 */
#include <zephyr/arch/arm/aarch32/cortex_m/cmsis.h>
#endif

extern k_tid_t port_thread; /* the application's */

void port_clock_start(void);
void port_uart_start(void);

#endif
