"""A pool whose workers, started in the given way, are replaced after two tasks."""

import multiprocessing
import sys

from harness import run


def squares():
    sum([number * number for number in range(20_000)])


def task(_):
    run(squares, 0.05)


if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(2, maxtasksperchild=2) as pool:
        pool.map(task, range(12), chunksize=1)
