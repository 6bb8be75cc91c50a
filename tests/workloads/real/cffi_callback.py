"""C sorts with a comparison in Python, by way of cffi."""

import os

import cffi
from harness import run

ffi = cffi.FFI()
ffi.cdef("void sort_rows(int (*)(void *, void *)); int checksum(void);")
cases = ffi.dlopen(os.path.join(os.environ["NATIVE"], "libcases.so"))


@ffi.callback("int(void *, void *)")
def compare(left, right):
    return cases.checksum()


def main():
    cases.sort_rows(compare)


run(main)
