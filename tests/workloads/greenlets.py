"""Two greenlets take turns, each in a C function of its own."""

import greenlet
from harness import library, run

cases = library()


def left():
    while True:
        cases.checksum()  # hot
        hub.switch()


def right():
    while True:
        cases.with_alloca()  # hot
        hub.switch()


def work():
    for task in tasks:
        task.switch()
    cases.checksum()  # hot


hub, tasks = greenlet.getcurrent(), [greenlet.greenlet(left), greenlet.greenlet(right)]
run(work)  # hot
