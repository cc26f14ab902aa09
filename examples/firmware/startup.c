/* What a vendor's start-up file does. */
#include <stdint.h>
#include <string.h>

#define CPACR (*(volatile uint32_t *)0xE000ED88)

extern uint8_t stack_top[], data_start[], data_end[], data_image[], bss_start[], bss_end[];
int main(void);

void reset_handler(void)
{
    CPACR |= 0xFu << 20; /* the FPU */
    __asm__ volatile("dsb\n isb");
    memcpy(data_start, data_image, (size_t)(data_end - data_start));
    memset(bss_start, 0, (size_t)(bss_end - bss_start));
    main();
}

void default_handler(void)
{
    for (;;) {
    }
}

void hard_fault_handler(void) __attribute__((weak, alias("default_handler")));
void systick_handler(void) __attribute__((weak, alias("default_handler")));

__attribute__((used, section(".vectors"))) static const struct {
    void *stack;
    void (*handlers[15])(void);
} vectors = {stack_top, {reset_handler, default_handler, hard_fault_handler, [14] = systick_handler}};
