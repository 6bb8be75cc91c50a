"""Python calls C, which sorts with a comparison in Python, which calls C again."""

import ctypes
import sys

from harness import library, run, wait_for_profiler

cases = library()


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
def compare(left, right):
    return cases.checksum()  # hot


def main():
    cases.sort_rows(compare)  # hot


if sys.argv[1:] == ["--wait"]:
    wait_for_profiler()
run(main)  # hot
