"""What the workloads share.

A thread is named `hot` while it does the work under test, so a test finds those samples without
trusting their stacks. Each line that a true stack may show ends in `# hot`.
"""

import os
import sys
import time

SECONDS = float(os.environ.get("HOT_SECONDS", "0.8"))


def library(name="libcases.so", keep_gil=False):
    import ctypes

    loader = ctypes.PyDLL if keep_gil else ctypes.CDLL
    return loader(os.path.join(os.environ["NATIVE"], name))


def name_thread(name):
    descriptor = os.open("/proc/thread-self/comm", os.O_WRONLY)
    os.write(descriptor, name)
    os.close(descriptor)


def report(seconds):
    os.write(1, b"cpu %f\n" % seconds)


def run(work, seconds=SECONDS):
    """Calls `work` until this thread has used `seconds` of CPU time."""
    name_thread(b"hot")
    start = time.thread_time()
    while time.thread_time() - start < seconds:
        work()  # hot
    used = time.thread_time() - start
    name_thread(b"done")
    report(used)


def wait_for_profiler():
    print("ready", flush=True)
    sys.stdin.readline()
