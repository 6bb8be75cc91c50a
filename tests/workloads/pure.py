"""Arithmetic in a loop that the JIT compiles, called back from the interpreter's own C code."""

import sys

from harness import run, wait_for_profiler


def crunch(seed):
    total, scale = seed, 0.5  # hot
    for step in range(200_000):  # hot
        total = (total * 31 + step) % 1_000_003  # hot
        scale = scale * 0.5 + 1.0  # hot
    return total  # hot


def rank():
    sorted([1, 2], key=crunch)  # hot


if sys.argv[1:] == ["--wait"]:
    rank()
    wait_for_profiler()
run(rank)  # hot
