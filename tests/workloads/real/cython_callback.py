"""Python calls a Cython module, which calls Python."""

from compiled import each
from harness import library, run

cases = library()


def visit(_):
    cases.checksum()


def work():
    each(visit)


run(work)
