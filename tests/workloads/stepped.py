"""A few calls between two signals, for a tracer to follow an instruction at a time."""

import os
import signal

from harness import library

cases = library()


def a1():
    return min(map(a2, (1,)))


def a2(value):
    return next(a3(value))


def a3(value):
    yield value


def b1(x=1, y=2, z=3):
    return max(map(b2, (x + y + z,)))


def b2(value):
    return b3(value, value)


def b3(left, right):
    return left + right


def crunch(steps):
    total = 0
    for step in range(steps):
        total = (total * 31 + step) % 1_000_003


def work(bind):
    a1()
    b1()
    a1()
    crunch(8)
    cases.bind_lazily(bind)


def main():
    crunch(100_000)
    for _ in range(200):
        work(0)
    pid = os.getpid()
    os.kill(pid, signal.SIGUSR1)
    work(1)
    os.kill(pid, signal.SIGUSR2)


main()
