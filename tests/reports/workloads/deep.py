"""Recursion through C, far deeper than perf's copy of the stack."""

import time


def descend(depth):
    if depth:
        return list(map(descend, [depth - 1]))
    end = time.process_time() + 0.4
    while time.process_time() < end:
        sum(range(5_000))


descend(300)
