"""Forks children that each work for a tenth of a sampling period at 99 Hz."""

import os

from harness import library

cases = library()


def child():
    cases.briefly_hot()  # hot
    os._exit(0)


for _ in range(int(os.environ["FORKS"])):
    if os.fork() == 0:
        child()  # hot
    os.wait()
