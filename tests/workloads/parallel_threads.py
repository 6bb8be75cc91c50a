"""Threads that run the same code at once. Without a GIL, each has its own copy of the bytecode."""

import _thread

from harness import SECONDS, run


def crunch():
    total = 0
    for step in range(100_000):  # hot
        total += step * step  # hot
    return total


def worker(done):
    run(crunch, SECONDS / 2)  # hot
    done.release()


locks = [_thread.allocate_lock() for _ in range(3)]
for lock in locks:
    lock.acquire()
    _thread.start_new_thread(worker, (lock,))
for lock in locks:
    lock.acquire()
