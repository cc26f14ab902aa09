/* A 16550 UART with a register in every byte, as QEMU models it: the baud rate is not set. */
#include "tvmicro_uart.h"

#define NS16550(offset) (*(volatile uint8_t *)(BOARD_UART_AT + (offset)))

enum { DATA = 0, INTERRUPTS = 1, LINE_CONTROL = 3, LINE_STATUS = 5 };
enum { RECEIVED = 1u << 0, EIGHT_BITS = 3, CAN_SEND = 1u << 5 };

void tvmicro_uart_init(void)
{
    NS16550(LINE_CONTROL) = EIGHT_BITS;
    NS16550(INTERRUPTS) = RECEIVED;
}

bool tvmicro_uart_poll(uint8_t *byte)
{
    if (!(NS16550(LINE_STATUS) & RECEIVED)) {
        return false;
    }
    *byte = NS16550(DATA);
    return true;
}

void tvmicro_uart_send(uint8_t byte)
{
    while (!(NS16550(LINE_STATUS) & CAN_SEND)) {
    }
    NS16550(DATA) = byte;
}
