"""Runs a library that is no longer at its path, in the way that the first argument says."""

import ctypes
import os
import shutil
import sys

from harness import run, wait_for_profiler

native, how = os.environ["NATIVE"], sys.argv[1]
if how == "memfd":
    descriptor = ctypes.CDLL(None).memfd_create(b"libfirst.so", 0)
    with open(f"{native}/libfirst.so", "rb") as original:
        os.write(descriptor, original.read())
    plugin = ctypes.CDLL(f"/proc/self/fd/{descriptor}")
else:
    plugin = ctypes.CDLL(shutil.copy(f"{native}/libfirst.so", os.getcwd()))
    os.unlink("libfirst.so")
    if how == "replaced":
        shutil.copy(f"{native}/libsecond.so", "libfirst.so")


def work():
    plugin.first_outer()  # hot


wait_for_profiler()
run(work)  # hot
