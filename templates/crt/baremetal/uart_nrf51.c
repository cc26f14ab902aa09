/* The UART of Nordic's nRF51, as QEMU models it: no pins are selected. */
#include "tvmicro_uart.h"

enum { STARTRX = 0x000, STARTTX = 0x008, RXDRDY = 0x108, TXDRDY = 0x11C, INTENSET = 0x304 };
enum { ENABLE = 0x500, RXD = 0x518, TXD = 0x51C };
enum { ENABLED = 4, RXDRDY_INTERRUPT = 1u << 2 };

void tvmicro_uart_init(void)
{
    UART(ENABLE) = ENABLED;
    UART(INTENSET) = RXDRDY_INTERRUPT;
    UART(STARTRX) = UART(STARTTX) = 1;
}

bool tvmicro_uart_poll(uint8_t *byte)
{
    if (!UART(RXDRDY)) {
        return false;
    }
    UART(RXDRDY) = 0;
    *byte = (uint8_t)UART(RXD);
    return true;
}

void tvmicro_uart_send(uint8_t byte)
{
    UART(TXD) = byte;
    while (!UART(TXDRDY)) {
    }
    UART(TXDRDY) = 0;
}
