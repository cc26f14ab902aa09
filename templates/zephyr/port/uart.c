/* The serial link. An interrupt collects what arrives, so no byte is lost while a model runs. */
#include <zephyr/drivers/uart.h>
#include <zephyr/kernel.h>

#include "port.h"
#include "tvmicro_port.h"

static const struct device *const uart = DEVICE_DT_GET(DT_CHOSEN(tvmicro_uart));
K_MSGQ_DEFINE(received, 1, CONFIG_APP_RECEIVE_BUFFER, 1);

static void on_interrupt(const struct device *device, void *unused)
{
    uint8_t byte;

    ARG_UNUSED(unused);
    for (;;) {
        uart_irq_update(device); /* returns nothing since Zephyr 4.5 */
        if (uart_irq_rx_ready(device) <= 0 || uart_fifo_read(device, &byte, 1) != 1) {
            break;
        }
        k_msgq_put(&received, &byte, K_NO_WAIT);
    }
    uart_err_check(device); /* some UARTs receive nothing more until an overrun is cleared */
}

size_t tvmicro_port_read(uint8_t *bytes, size_t capacity)
{
    size_t count = 1;

    /* After a fault, this runs in an exception handler, which the UART cannot interrupt. */
    while (k_msgq_get(&received, bytes, k_is_in_isr() ? K_NO_WAIT : K_FOREVER) != 0 && uart_poll_in(uart, bytes) != 0) {
        uart_err_check(uart);
    }
    while (count < capacity && k_msgq_get(&received, bytes + count, K_NO_WAIT) == 0) {
        count++;
    }
    return count;
}

void tvmicro_port_write(const uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uart_poll_out(uart, bytes[i]);
    }
}

#ifndef CONFIG_UART_CONSOLE
void __stdout_hook_install(int (*hook)(int));
void __printk_hook_install(int (*hook)(int));

/* The application's own text falls between its messages. That of other threads and of interrupts could split one. */
static int print_character(int character)
{
    if (!k_is_in_isr() && k_current_get() == port_thread) {
        uart_poll_out(uart, (unsigned char)character);
    }
    return character;
}
#endif

void port_uart_start(void)
{
#ifndef CONFIG_UART_CONSOLE
    __stdout_hook_install(print_character);
    __printk_hook_install(print_character);
#endif
    uart_irq_callback_set(uart, on_interrupt);
    uart_irq_rx_enable(uart);
    /* A byte that came during the boot raised no interrupt, and would block those behind it. */
    unsigned int key = irq_lock();
    on_interrupt(uart, NULL);
    irq_unlock(key);
}
