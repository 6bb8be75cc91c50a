"""Three nested calls. An argument adds a fork, or turns the trampoline on and off."""

import os
import sys
import time


def spin():
    end = time.process_time() + 0.25
    while time.process_time() < end:
        for _ in range(20_000):
            pass


def inner():
    spin()


def outer():
    inner()


def in_child():
    outer()


def forked():
    child = os.fork()
    if child == 0:
        in_child()
        sys.exit()
    outer()
    os.waitpid(child, 0)


def while_active():
    outer()


def activated(backend):
    outer()
    sys.activate_stack_trampoline(backend)
    while_active()
    sys.deactivate_stack_trampoline()
    outer()


{"outer": outer, "forked": forked, "activated": activated}[sys.argv[1]](*sys.argv[2:])
