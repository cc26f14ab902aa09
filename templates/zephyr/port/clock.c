/* The core at its full speed, and a count of its cycles. */
#include <zephyr/kernel.h>

#include "port.h"
#include "tvmicro_port.h"

#ifdef CONFIG_SOC_NRF5340_CPUAPP
#include <hal/nrf_clock.h>

#define CRYSTAL_START_MICROSECONDS 10000

/* The core starts at 64 MHz, from an oscillator that is off by some percent. Zephyr's driver for this clock differs
 * between versions, and Nordic's HAL does not. */
static void speed_up(void)
{
    nrf_clock_hf_src_set(NRF_CLOCK, NRF_CLOCK_HFCLK_HIGH_ACCURACY);
    nrf_clock_task_trigger(NRF_CLOCK, NRF_CLOCK_TASK_HFCLKSTART);
    (void)WAIT_FOR(nrf_clock_event_check(NRF_CLOCK, NRF_CLOCK_EVENT_HFCLKSTARTED), CRYSTAL_START_MICROSECONDS, );
    nrf_clock_event_clear(NRF_CLOCK, NRF_CLOCK_EVENT_HFCLKSTARTED);
    nrf_clock_hfclk_div_set(NRF_CLOCK, NRF_CLOCK_HFCLK_DIV_1);
}
#else
static void speed_up(void)
{
}
#endif

#ifdef CONFIG_CORTEX_M_SYSTICK

/* Zephyr's own clock counts the core's cycles. */
uint64_t tvmicro_port_ticks(void)
{
    return k_cycle_get_64();
}

uint32_t tvmicro_port_ticks_per_second(void)
{
    return sys_clock_hw_cycles_per_sec();
}

void port_clock_start(void)
{
    speed_up();
}

#else

/* Zephyr's clock is another timer, too coarse for a layer, which leaves SysTick free. It counts down through 24 bits,
 * so a kernel timer reads it twice a round. */
uint64_t tvmicro_port_ticks(void)
{
    static uint64_t cycles;
    unsigned int key = irq_lock();
    uint64_t now = cycles += (0u - SysTick->VAL - (uint32_t)cycles) & SysTick_LOAD_RELOAD_Msk;

    irq_unlock(key);
    return now;
}

uint32_t tvmicro_port_ticks_per_second(void)
{
    return SystemCoreClock;
}

static void keep_count(struct k_timer *timer)
{
    ARG_UNUSED(timer);
    tvmicro_port_ticks();
}

static K_TIMER_DEFINE(counter, keep_count, NULL);

void port_clock_start(void)
{
    speed_up();
    SystemCoreClockUpdate();
    SysTick->LOAD = SysTick_LOAD_RELOAD_Msk;
    SysTick->VAL = 0;
    SysTick->CTRL = SysTick_CTRL_CLKSOURCE_Msk | SysTick_CTRL_ENABLE_Msk;

    k_timeout_t half_round = K_MSEC(SysTick_LOAD_RELOAD_Msk / 2 / (SystemCoreClock / 1000));

    k_timer_start(&counter, half_round, half_round);
}

#endif
