/* Frames that unwinders break on. Built without frame pointers, inlining or tail calls. */
#define _GNU_SOURCE
#include <alloca.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "cpu.h"

#define SPIN(turns) for (long turn = 0; turn < (turns); turn++) __asm__ volatile(SQUARE : "+r"(sink))
#define USE(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")
#define KEEP __attribute__((noipa))

/* Each case takes ten or twenty milliseconds. */
KEEP int checksum(void) {
    long sink = 3;
    SPIN(20000000);
    return 0;
}

void sort_rows(int (*compare)(const void *, const void *)) {
    int rows[2] = {0};
    qsort(rows, 2, sizeof *rows, compare);
}

void call_back(void (*function)(int), int depth) { function(depth); }

/* A gap of the largest page size keeps through_plt off the page of its stub. */
__asm__(".pushsection .far, \"ax\"; after_plt: .skip 65536; .popsection");
extern __attribute__((visibility("hidden"))) char __ehdr_start[], after_plt[];
int tiny(int);

/* A CPU may never take an interrupt at the one jump of a stub, but it must stop for a page fault. */
__attribute__((section(".far"))) void through_plt(void) {
    static int (*volatile without_stub)(void *, size_t, int) = madvise;
    for (int turn = 0; turn < 2000000; turn++) {
        if (turn % 1000 == 0) without_stub(__ehdr_start, after_plt - __ehdr_start, MADV_DONTNEED);
        tiny(turn);
    }
}

static void *lazy_function(const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/libfirst.so", getenv("NATIVE"));
    return dlsym(dlopen(path, RTLD_LAZY), name);
}

void lazy_binding(void) {
    static void (*calls)(int);
    if (!calls) calls = lazy_function("calls_lazily");
    calls(30000);
}

void bind_lazily(int times) {
    static void (*calls)(int);
    if (!calls) calls = lazy_function("calls_lazily");
    calls(times);
}

void read_clock(void) {
    struct timespec now;
    for (int turn = 0; turn < 300000; turn++) clock_gettime(CLOCK_MONOTONIC, &now);
}

static volatile sig_atomic_t handled;
static void on_signal(int number) {
    checksum();
    handled = number;
}

/* The signal comes with every register live, and with no frame of the C library. */
static KEEP void interrupted(void) { RAISE_SIGTRAP; }

static KEEP void handle(int flags) {
    sigaction(SIGTRAP, &(struct sigaction){.sa_handler = on_signal, .sa_flags = flags}, NULL);
    interrupted();
}

void in_signal_handler(void) { handle(0); }

void on_signal_stack(void) {
    static char stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    handle(SA_ONSTACK);
}

static KEEP void allocating(size_t size) {
    USE(alloca(size));
    checksum();
}

void with_alloca(void) { allocating(1000 + rand() % 9000); }

/* An aligned local, a variable one and an argument on the stack: the CFA is read from memory. */
static KEEP void aligning(long size, long b, long c, long d, long e, long f, long on_stack) {
    _Alignas(256) char aligned[256];
    USE(aligned);
    USE(alloca(size + b + c + d + e + f));
    checksum();
    USE(&on_stack);
}

void realigned(void) { aligning(100, 1, 2, 3, 4, 5, 6); }

void huge_frame(void) {
    char untouched[3 << 20];
    USE(untouched);
    checksum();
}

#define SAVES_REGISTERS __asm__ volatile("" : : : CALLEE_SAVED)
static KEEP void inner_step(void) { SAVES_REGISTERS; }
static KEEP void outer_step(void) {
    SAVES_REGISTERS;
    inner_step();
}

void prologues(void) {
    for (int turn = 0; turn < 2000000; turn++) outer_step();
}

void system_call(void) {
    static char buffer[1 << 20];
    int zeros = open("/dev/urandom", O_RDONLY);
    for (int turn = 0; turn < 4; turn++) USE(read(zeros, buffer, sizeof buffer));
    close(zeros);
}

void page_faults(void) {
    size_t size = 16 << 20;
    volatile char *pages = mmap(NULL, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)pages, size, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < size; at += 4096) pages[at] = 1;
    munmap((void *)pages, size);
}

static KEEP __attribute__((cold)) void rarely(void) { checksum(); }

void with_cold_part(void) {
    if (!handled) rarely();
    USE(&handled);
}

static inline __attribute__((always_inline)) void inlined(void) {
    checksum(); /* the inlined call */
}

void with_inlined_call(void) {
    inlined(); /* the outer call */
}

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* Hot for about a millisecond. */
KEEP void briefly_hot(void) {
    long sink = 3;
    double start = cpu_seconds();
    prctl(PR_SET_NAME, "hot");
    SPIN(1000000);
    prctl(PR_SET_NAME, "done");
    char line[32];
    USE(write(1, line, sprintf(line, "cpu %f\n", cpu_seconds() - start)));
}

static void *thread_main(void *visit) {
    for (int turn = 0; turn < 20; turn++) (visit ? (void (*)(void))visit : briefly_hot)();
    return NULL;
}

void run_threads(void (*visit)(void)) {
    for (int number = 0; number < 40; number++) {
        pthread_t thread;
        pthread_create(&thread, NULL, thread_main, visit);
        pthread_join(thread, NULL);
    }
}

/* The native frame tells which generated Python function is really running. */
#define BRIEF(name, file, line) \
    KEEP void brief_##name##_##file##_##line(void) { long sink = 3; SPIN(300000); }
#define BRIEF_LINES(name, file) BRIEF(name, file, 2) BRIEF(name, file, 3) BRIEF(name, file, 4)
#define BRIEF_FILES(name) BRIEF_LINES(name, 0) BRIEF_LINES(name, 1) BRIEF_LINES(name, 2)
BRIEF_FILES(1) BRIEF_FILES(2) BRIEF_FILES(3) BRIEF_FILES(4)
