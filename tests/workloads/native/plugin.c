/* Built twice, with the same addresses but with other names and frame sizes. */
#include <stdlib.h>

#include "cpu.h"

#define JOIN(a, b) a##b
#define NAMED(prefix, name) JOIN(prefix, name)

static __attribute__((noipa)) void NAMED(NAME, _inner)(void) {
    char frame[FRAME];
    long sink = 3;
    for (long turn = 0; turn < 10000000; turn++) __asm__ volatile(SQUARE : "+r"(sink) : "r"(frame));
}

void NAMED(NAME, _outer)(void) { NAMED(NAME, _inner)(); }

int page_number(void) { return (long)NAMED(NAME, _inner) >> 12; }

/* With LD_BIND_NOT, the dynamic linker looks the function up on each call. */
void calls_lazily(int times) {
    for (int turn = 0; turn < times; turn++) rand();
}
