"""Turns the trampolines on, forks under them, and turns them off again."""

import os
import sys

from harness import library, run

cases = library()


def work():
    cases.checksum()  # hot


def forking():
    if os.fork() == 0:
        run(work)  # hot
        os._exit(0)
    os.wait()


def later():
    run(work)  # hot


sys.activate_stack_trampoline(sys.argv[1])
forking()  # hot
sys.deactivate_stack_trampoline()
later()  # hot
