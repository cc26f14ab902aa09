/* Hands Zephyr's fatal errors, and calls that take too long, to the application. */
#include <assert.h>
#include <zephyr/fatal.h>
#include <zephyr/kernel.h>

#include "port.h"
#include "tvmicro_port.h"

#if __has_include(<zephyr/version.h>)
typedef struct arch_esf exception_frame;
#else /* before Zephyr 3.7 */
typedef z_arch_esf_t exception_frame;
#endif

#ifdef SCB_CFSR_PRECISERR_Msk
/* Zephyr has cleared the fault status register by now, so its reason is turned back into those bits. */
static void add_cause(tvmicro_fault_report *report, unsigned int reason)
{
    static const struct {
        unsigned int reason;
        uint32_t status;
    } causes[] = {
        {K_ERR_ARM_MEM_STACKING, SCB_CFSR_MSTKERR_Msk},
        {K_ERR_ARM_MEM_DATA_ACCESS, SCB_CFSR_DACCVIOL_Msk | SCB_CFSR_MMARVALID_Msk},
        {K_ERR_ARM_MEM_INSTRUCTION_ACCESS, SCB_CFSR_IACCVIOL_Msk},
        {K_ERR_ARM_BUS_STACKING, SCB_CFSR_STKERR_Msk},
        {K_ERR_ARM_BUS_PRECISE_DATA_BUS, SCB_CFSR_PRECISERR_Msk | SCB_CFSR_BFARVALID_Msk},
        {K_ERR_ARM_BUS_IMPRECISE_DATA_BUS, SCB_CFSR_IMPRECISERR_Msk},
        {K_ERR_ARM_BUS_INSTRUCTION_BUS, SCB_CFSR_IBUSERR_Msk},
        {K_ERR_ARM_USAGE_DIV_0, SCB_CFSR_DIVBYZERO_Msk},
        {K_ERR_ARM_USAGE_UNALIGNED_ACCESS, SCB_CFSR_UNALIGNED_Msk},
        {K_ERR_ARM_USAGE_NO_COPROCESSOR, SCB_CFSR_NOCP_Msk},
        {K_ERR_ARM_USAGE_ILLEGAL_EXC_RETURN, SCB_CFSR_INVPC_Msk},
        {K_ERR_ARM_USAGE_ILLEGAL_EPSR, SCB_CFSR_INVSTATE_Msk},
        {K_ERR_ARM_USAGE_UNDEFINED_INSTRUCTION, SCB_CFSR_UNDEFINSTR_Msk},
    };

    for (size_t i = 0; i < ARRAY_SIZE(causes); i++) {
        if (causes[i].reason == reason) {
            report->status = causes[i].status;
        }
    }
    if (report->status & SCB_CFSR_MMARVALID_Msk) {
        report->address = SCB->MMFAR;
    } else if (report->status & SCB_CFSR_BFARVALID_Msk) {
        report->address = SCB->BFAR;
    }
}
#else /* a Cortex-M0+ keeps no cause */
#define add_cause(report, reason)
#endif

void k_sys_fatal_error_handler(unsigned int reason, const exception_frame *frame)
{
    tvmicro_fault_report report = {.kind = TVMICRO_FAULT_HARD};
    bool past_the_guard = k_current_get() == port_thread && __get_PSP() < (uintptr_t)tvmicro_port_stack_limit();

    if (reason == K_ERR_STACK_CHK_FAIL || past_the_guard) {
        report.kind = TVMICRO_FAULT_STACK;
    } else if (reason == K_ERR_KERNEL_OOPS || reason == K_ERR_KERNEL_PANIC) {
        report.kind = TVMICRO_FAULT_ABORT;
    }
    if (frame != NULL && report.kind != TVMICRO_FAULT_STACK) { /* a full stack had no room for the frame */
        report.pc = frame->basic.pc;
        report.lr = frame->basic.lr;
        add_cause(&report, reason);
    }
    tvmicro_fault(&report);
}

void port_assertion_failed(const char *condition)
{
    printk("assertion failed: %s\n", condition);
    tvmicro_fault(&(tvmicro_fault_report){.kind = TVMICRO_FAULT_ABORT, .lr = (uintptr_t)__builtin_return_address(0)});
}

static void on_watchdog(struct k_timer *timer)
{
    const exception_frame *interrupted = (const exception_frame *)__get_PSP();

    ARG_UNUSED(timer);
    tvmicro_watchdog(interrupted->basic.pc, interrupted->basic.lr);
}

static K_TIMER_DEFINE(watchdog, on_watchdog, NULL);

void tvmicro_port_watchdog(uint32_t milliseconds)
{
    if (milliseconds > 0) {
        k_timer_start(&watchdog, K_MSEC(milliseconds), K_MSEC(milliseconds));
    } else {
        k_timer_stop(&watchdog);
    }
}
