"""C starts threads that enter Python for a moment, each with a new thread state, or never."""

import ctypes
import sys

from harness import library

cases = library()


@ctypes.CFUNCTYPE(None)
def visit():
    cases.briefly_hot()  # hot


cases.run_threads(visit if sys.argv[1] == "visit" else None)
