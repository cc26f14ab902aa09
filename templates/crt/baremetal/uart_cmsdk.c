/* The APB UART of Arm's Cortex-M System Design Kit. */
#include "tvmicro_uart.h"

enum { DATA = 0x00, STATE = 0x04, CTRL = 0x08, INTCLEAR = 0x0C, BAUDDIV = 0x10 };
enum { TX = 1u << 0, RX = 1u << 1, RX_INTERRUPT = 1u << 3 };

void tvmicro_uart_init(void)
{
    UART(BAUDDIV) = BOARD_CLOCK_HZ / BOARD_BAUD;
    UART(CTRL) = TX | RX | RX_INTERRUPT;
    (void)UART(DATA); /* QEMU offers waiting input only after a read */
}

bool tvmicro_uart_poll(uint8_t *byte)
{
    if (!(UART(STATE) & RX)) {
        UART(INTCLEAR) = RX;
        if (!(UART(STATE) & RX)) {
            return false;
        }
    }
    *byte = (uint8_t)UART(DATA);
    return true;
}

void tvmicro_uart_send(uint8_t byte)
{
    while (UART(STATE) & TX) {
    }
    UART(DATA) = byte;
}
