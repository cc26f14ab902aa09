/* Runs the application on Zephyr's main thread. */
#include <zephyr/kernel.h>
#include <zephyr/sys/reboot.h>

#include "port.h"
#include "tvmicro_port.h"

/* Zephyr moves an MPU guard up by this much once a thread has used the FPU. */
#define GUARD_GROWTH 128

k_tid_t port_thread;
static uint32_t *stack_limit;

uint32_t *tvmicro_port_stack_limit(void)
{
    return stack_limit;
}

void tvmicro_port_reset(void)
{
    sys_reboot(SYS_REBOOT_COLD);
}

int main(void)
{
    port_thread = k_current_get();
    stack_limit = (uint32_t *)(port_thread->stack_info.start + GUARD_GROWTH);
    port_clock_start();
    port_uart_start();
    tvmicro_main();
    return 0;
}
