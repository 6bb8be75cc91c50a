"""Two threads each hold the lock that the other wants. One is under a C function."""

import threading

import scene

left, right, both_hold = threading.Lock(), threading.Lock(), threading.Barrier(2)


def want_right(_):
    right.acquire()  # want_right


def forward():
    with left:
        both_hold.wait()
        sorted([1], key=want_right)  # forward


def backward():
    with right:
        both_hold.wait()
        left.acquire()  # backward


threads = scene.start("forward-é", forward), scene.start("back\x1b[2J\x9bward-鎖", backward)
vars(threads[1])  # From here on it keeps its name in a real dictionary.
scene.wait_until_asleep(*threads)
scene.stay()
