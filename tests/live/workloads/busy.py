"""Spends its time in one line under one caller, and prints what would wreck a screen."""

import os
import signal
import sys


def spin():
    for _ in range(100_000): pass  # fmt: skip # noqa: E701 # spin


def outer():
    while True:
        spin()  # outer


def leave(*_):
    print("last words", flush=True)
    os._exit(7)


names = ["co_name"] + ["co_qualname"] * (sys.version_info >= (3, 11))
spin.__code__ = spin.__code__.replace(**dict.fromkeys(names, "spin\x1b]0;owned\x07"))
signal.signal(signal.SIGTERM, leave)
with open("/proc/self/comm", "w") as comm:
    comm.write("busy\x1b]0;owned\x07")
print("ready", flush=True)
print("\x1b[?1049lnoise", file=sys.stderr, flush=True)
outer()
