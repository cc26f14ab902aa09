/* The port for a process, whose serial link is its standard input and output.
 * Each boot is a child process, so that a reset gives fresh memory as it does on a board. */
#define _GNU_SOURCE
#include "tvmicro_port.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

#include "tvmicro_board.h"

#if defined(__APPLE__) && defined(__aarch64__)
#define PC(context) (context)->uc_mcontext->__ss.__pc
#define LR(context) (context)->uc_mcontext->__ss.__lr
#elif defined(__linux__) && defined(__aarch64__)
#define PC(context) (context)->uc_mcontext.pc
#define LR(context) (context)->uc_mcontext.regs[30]
#elif defined(__linux__) && defined(__x86_64__)
#define PC(context) (context)->uc_mcontext.gregs[REG_RIP]
#define LR(context) 0
#else
#define PC(context) ((void)(context), 0)
#define LR(context) 0
#endif

#define GUARD_SIZE ((size_t)64 << 20)
#define STACK_SIZE ((BOARD_STACK_SIZE + (size_t)0xFFFF) & ~(size_t)0xFFFF)
#define POWER_OFF 120 /* the exit status that asks for no further boot */

/* The watchdog counts processor time, so that a busy machine or a debugger does not pass for a hang. A GPU takes none. */
#ifdef TVMICRO_GPU_BOARD
#define WATCHDOG_TIMER ITIMER_REAL
#define WATCHDOG_SIGNAL SIGALRM
#else
#define WATCHDOG_TIMER ITIMER_PROF
#define WATCHDOG_SIGNAL SIGPROF
#endif

static uint8_t *heap, *stack;
static uint64_t lag; /* of the clock behind real time */

static struct {
    uint8_t bytes[1 << 16];
    size_t next, size;
} input, output;

static void power_off(const char *why)
{
    if (why != NULL) {
        perror(why);
    }
    _exit(POWER_OFF);
}

static void flush(void)
{
    while (output.next < output.size) {
        ssize_t count = write(STDOUT_FILENO, output.bytes + output.next, output.size - output.next);
        if (count < 0 && errno != EINTR) {
            power_off(NULL);
        }
        output.next += count < 0 ? 0 : (size_t)count;
    }
    output.next = output.size = 0;
}

size_t tvmicro_port_read(uint8_t *bytes, size_t capacity)
{
    while (input.next == input.size) {
        flush();
        ssize_t count = read(STDIN_FILENO, input.bytes, sizeof input.bytes);
        if (count == 0 || (count < 0 && errno != EINTR)) {
            power_off(NULL);
        }
        input.next = 0;
        input.size = count < 0 ? 0 : (size_t)count;
    }
    size_t count = input.size - input.next < capacity ? input.size - input.next : capacity;
    memcpy(bytes, input.bytes + input.next, count);
    input.next += count;
    return count;
}

/* Output leaves at the end of a frame or a line, and before any wait for input. */
void tvmicro_port_write(const uint8_t *bytes, size_t count)
{
    static bool in_frame;
    for (size_t i = 0; i < count; i++) {
        output.bytes[output.size++] = bytes[i];
        in_frame ^= bytes[i] == 0;
        if (output.size == sizeof output.bytes || (!in_frame && (bytes[i] == 0 || bytes[i] == '\n'))) {
            flush();
        }
    }
}

uint64_t tvmicro_port_ticks(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec - lag;
}

uint32_t tvmicro_port_ticks_per_second(void)
{
    return 1000000000u;
}

void tvmicro_port_watchdog(uint32_t milliseconds)
{
    struct timeval period = {.tv_sec = milliseconds / 1000, .tv_usec = milliseconds % 1000 * 1000};
    setitimer(WATCHDOG_TIMER, &(struct itimerval){period, period}, NULL);
}

#ifdef TVMICRO_GPU_BOARD
#define BUILDS_IN_A_LAUNCH 10 /* how many times longer than its build a first launch may take */

static uint64_t began, building;

/* Between these two, the clock advances only by what the device's own events measured. */
void tvmicro_gpu_begin(void)
{
    began = tvmicro_port_ticks();
}

void tvmicro_gpu_end(uint64_t nanoseconds)
{
    lag += tvmicro_port_ticks() - began - nanoseconds;
}

/* The watchdog waits while a kernel is built. */
void tvmicro_gpu_preparing(int is_preparing)
{
    static struct itimerval paused;
    static uint64_t since;
    if (is_preparing) {
        setitimer(WATCHDOG_TIMER, &(struct itimerval){0}, &paused);
        since = tvmicro_port_ticks();
    } else {
        building += tvmicro_port_ticks() - since;
        setitimer(WATCHDOG_TIMER, &paused, NULL);
    }
}

/* Some drivers finish a build at the kernel's first launch, which may be in a later call. */
void tvmicro_gpu_launching(void)
{
    struct itimerval timer;
    if (building != 0 && getitimer(WATCHDOG_TIMER, &timer) == 0 && timerisset(&timer.it_value)) {
        timer.it_value.tv_sec += (time_t)(BUILDS_IN_A_LAUNCH * building / tvmicro_port_ticks_per_second());
        setitimer(WATCHDOG_TIMER, &timer, NULL);
    }
    building = 0;
}

/* On the link, so that it comes before the report even through ssh. */
void tvmicro_gpu_fail(const char *message)
{
    printf("%s\n", message);
    tvmicro_fault(&(tvmicro_fault_report){.kind = TVMICRO_FAULT_DRIVER});
}
#endif

uint8_t *tvmicro_port_heap(unsigned index, size_t *size)
{
    *size = BOARD_RAM_SIZE;
    return index == 0 ? heap : NULL;
}

uint32_t *tvmicro_port_stack_limit(void)
{
    return (uint32_t *)(void *)stack;
}

void tvmicro_port_reset(void)
{
    _exit(0);
}

static void on_signal(int number, siginfo_t *information, void *saved)
{
    const ucontext_t *context = saved;
    tvmicro_fault_report report = {TVMICRO_FAULT_SIGNAL, (uint32_t)number, PC(context), LR(context), 0};
    if (number == WATCHDOG_SIGNAL) {
        tvmicro_watchdog(report.pc, report.lr);
        return;
    }
    if (number == SIGABRT) {
        report.kind = TVMICRO_FAULT_ABORT;
    } else if (number == SIGSEGV || number == SIGBUS) {
        report.address = (uintptr_t)information->si_addr;
        if ((uintptr_t)stack - report.address - 1 < GUARD_SIZE) {
            report.kind = TVMICRO_FAULT_STACK;
        }
    }
    tvmicro_fault(&report);
}

static void mask_watchdog(int how)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, WATCHDOG_SIGNAL);
    pthread_sigmask(how, &signals, NULL);
}

static void *run(void *unused)
{
    static uint8_t handler_stack[1 << 17];
    static const int caught[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGABRT, WATCHDOG_SIGNAL};
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
    sigaltstack(&(stack_t){.ss_sp = handler_stack, .ss_size = sizeof handler_stack}, NULL);
    for (size_t i = 0; i < sizeof caught / sizeof *caught; i++) {
        sigaction(caught[i], &action, NULL);
    }
    mask_watchdog(SIG_UNBLOCK);
    tvmicro_main();
    flush();
    power_off(NULL);
    return unused;
}

static uint8_t *guarded(size_t size)
{
    uint8_t *memory = mmap(NULL, size + 2 * GUARD_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED || mprotect(memory + GUARD_SIZE, size, PROT_READ | PROT_WRITE) != 0) {
        power_off("cannot reserve the board's `ram`");
    }
    return memory + GUARD_SIZE;
}

/* The application gets a thread, because that is the portable way to give it a stack with known bounds. */
static void boot(void)
{
    pthread_t thread;
    pthread_attr_t attributes;
#ifdef __linux__
    prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
    setvbuf(stdout, NULL, _IONBF, 0);
    heap = guarded(BOARD_RAM_SIZE);
    stack = guarded(STACK_SIZE);
    mask_watchdog(SIG_BLOCK);
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, STACK_SIZE);
    if ((errno = pthread_create(&thread, &attributes, run, NULL)) != 0) {
        power_off("cannot start the application");
    }
    pthread_join(thread, NULL);
}

int main(int count, char **arguments)
{
    if (count == 3 && strcmp(arguments[1], "--debug") == 0) { /* one process, with its link on the given descriptor */
        dup2(atoi(arguments[2]), STDIN_FILENO);
        dup2(STDIN_FILENO, STDOUT_FILENO);
        boot();
    }
    for (;;) {
        int status;
        pid_t child = fork();
        if (child == 0) {
            boot();
        }
        if (child < 0 || waitpid(child, &status, 0) < 0) {
            return EXIT_FAILURE;
        }
        if (WIFSIGNALED(status)) { /* so that the host can name the signal */
            raise(WTERMSIG(status));
            return EXIT_FAILURE;
        }
        if (WEXITSTATUS(status) == POWER_OFF) {
            return EXIT_SUCCESS;
        }
    }
}
