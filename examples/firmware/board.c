/* Starts an emulated Cortex-M or RISC-V board, and prints through semihosting. */
#include "board.h"

#include <stdint.h>
#include <string.h>

enum { WRITE_STRING = 0x04, EXIT_WITH_STATUS = 0x20, APPLICATION_EXIT = 0x20026 };

extern char data_in_flash[], data_start[], data_end[], bss_end[], stack_top[];
int main(void);

__attribute__((noinline)) static void semihost(int operation, const void *argument) {
#ifdef __arm__
    register int first __asm__("r0") = operation;
    register const void *second __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(first) : "r"(second) : "memory");
#else
    register int first __asm__("a0") = operation;
    register const void *second __asm__("a1") = argument;
    __asm__ volatile(".balign 16\n.option push\n.option norvc\n"
                     "slli zero, zero, 31\nebreak\nsrai zero, zero, 7\n.option pop"
                     : "+r"(first) : "r"(second) : "memory");
#endif
}

void print(const char *text) { semihost(WRITE_STRING, text); }

static void stop(uint32_t status) { semihost(EXIT_WITH_STATUS, (uint32_t[]){APPLICATION_EXIT, status}); }

void start(void) {
#ifdef __ARM_FP
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20; /* CPACR: enable the FPU, and Helium. */
#if __ARM_FEATURE_MVE
    *(volatile uint32_t *)0xE000ED14 |= 1u << 19; /* CCR: let loops run without their branch. */
#endif
    __asm__ volatile("dsb\nisb" ::: "memory");
#endif
    memcpy(data_start, data_in_flash, (uintptr_t)data_end - (uintptr_t)data_start);
    memset(data_end, 0, (uintptr_t)bss_end - (uintptr_t)data_end);
    stop(main());
}

#ifdef __arm__
static void fault(void) {
    print("the processor faulted\n");
    stop(3);
}

__attribute__((section(".boot"), used)) static const struct {
    void *stack;
    void (*handlers[6])(void);
} vectors = {stack_top, {start, fault, fault, fault, fault, fault}};
#else
__attribute__((section(".boot"), naked, used)) static void boot(void) {
    __asm__("la sp, stack_top\nj start");
}
#endif
