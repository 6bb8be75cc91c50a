"""The main thread ends, and another goes on."""

import _thread
import ctypes
import os

from harness import library, run, wait_for_profiler


def work():
    cases.checksum()  # hot


def survivor():
    global cases
    libc.pthread_join(ctypes.c_ulong(main_thread), None)
    wait_for_profiler()
    cases = library()
    run(work)  # hot
    os._exit(0)


libc, main_thread = ctypes.CDLL(None), _thread.get_ident()
_thread.start_new_thread(survivor, ())
libc.pthread_exit(None)
