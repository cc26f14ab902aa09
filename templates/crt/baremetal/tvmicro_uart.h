/* The serial port of a bare-metal board. */
#ifndef TVMICRO_UART_H
#define TVMICRO_UART_H

#include <stdbool.h>
#include <stdint.h>

#include "tvmicro_board.h"

#define UART(offset) (*(volatile uint32_t *)(BOARD_UART_AT + (offset)))

/* Has the UART raise its interrupt line for each byte that arrives. That only ends a WFI; no handler runs. */
void tvmicro_uart_init(void);

/* Lowers the interrupt line, and takes a byte if there is one. */
bool tvmicro_uart_poll(uint8_t *byte);

void tvmicro_uart_send(uint8_t byte);

#endif
