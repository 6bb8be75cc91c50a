/* The instructions that differ by CPU. */
#ifdef __aarch64__
#define SQUARE "mul %0, %0, %0"
#define CALLEE_SAVED "x19", "x20", "x21", "x22", "x23", "x29"
/* kill(getpid(), SIGTRAP), since a breakpoint would be hit again after its handler. */
#define RAISE_SIGTRAP __asm__ volatile("mov x8, 172; svc 0; mov x1, 5; mov x8, 129; svc 0" : : : "x0", "x1", "x8")
#else
#define SQUARE "imul %0, %0"
#define CALLEE_SAVED "rbx", "rbp", "r12", "r13", "r14", "r15"
#define RAISE_SIGTRAP __asm__ volatile("int3")
#endif
