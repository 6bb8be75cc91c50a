"""As many levels of recursion as the first argument says."""

import sys

from harness import library, run

cases = library()


def recurse(depth):
    recurse(depth - 1) if depth > 1 else run(work)  # hot


def work():
    cases.checksum()  # hot


sys.setrecursionlimit(10_000)
recurse(int(sys.argv[1]))  # hot
