"""C and Python call each other 150 levels deep."""

import ctypes

from harness import library, run

cases = library()


@ctypes.CFUNCTYPE(None, ctypes.c_int)
def descend(depth):
    cases.call_back(descend, depth - 1) if depth else run(work)  # hot


def work():
    cases.checksum()  # hot


cases.call_back(descend, 149)  # hot
