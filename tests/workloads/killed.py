"""Ends by SIGKILL, with no time to tidy up."""

import os
import signal

from harness import library, run, wait_for_profiler

cases = library()


def work():
    cases.checksum()  # hot


wait_for_profiler()
run(work)  # hot
os.kill(os.getpid(), signal.SIGKILL)
