"""A loop that numba compiles while the program runs."""

import math

import numba
from harness import run


@numba.njit
def integrate(steps):
    total = 0.0
    for step in range(steps):
        total += math.sin(step / steps) * math.sqrt(step)
    return total


def work():
    integrate(200_000)


work()
run(work, 1)
