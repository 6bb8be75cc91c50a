"""Works a tenth of the time, in the function named on its last line of input."""

import os
import select
import sys
import time

NOBODY = 65534


def spin():
    end = time.thread_time() + 0.004
    while time.thread_time() < end:
        sum(range(2000))


def parse_orders():
    spin()


def render_pages():
    spin()


def become_nobody():
    if os.getuid() == 0:
        os.setgid(NOBODY)
        os.setuid(NOBODY)
        print("nobody", flush=True)
    parse_orders()


def main():
    work = parse_orders
    print("ready", flush=True)
    while True:
        work()
        if select.select([sys.stdin], [], [], 0.036)[0]:
            name = sys.stdin.readline().strip()
            if not name:
                return
            work = globals()[name]


main()
