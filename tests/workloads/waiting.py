"""Threads whose split between working and waiting is known, in the way the first argument says.

Each prints the seconds that it spent in each of its functions.
"""

import collections
import os
import socket
import sys
import threading
import time

from harness import library, wait_for_profiler

spent = collections.Counter()


def timed(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    spent[function.__name__] += time.perf_counter() - start


def work(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def nap(seconds):
    time.sleep(seconds)


def receive(connection):
    connection.recv(1)


def acquire(lock):
    lock.acquire()


def forgotten():
    threading.Event().wait()


def together(*functions):
    threads = [threading.Thread(target=function) for function in functions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def split():
    lock, (near, far) = threading.Lock(), socket.socketpair()
    lock.acquire()

    def answer():
        for _ in range(20):
            far.recv(1)
            time.sleep(0.015)
            far.send(b".")
            time.sleep(0.005)
            lock.release()

    def ask():
        for _ in range(20):
            timed(work, 0.02)
            timed(nap, 0.03)
            near.send(b".")
            timed(receive, near)
            timed(acquire, lock)

    together(answer, ask)


def ping_pong():
    """Naps between rallies that wait very often, in several places of the C code."""
    near, far = socket.socketpair()
    if os.fork() == 0:
        near.close()
        while far.recv(1):
            far.send(b".")
        os._exit(0)

    def rally():
        end = time.perf_counter() + 0.3
        while time.perf_counter() < end:
            near.send(b".")
            near.recv(1)
            near.send(b".")
            os.read(near.fileno(), 1)
            near.send(b".")
            near.recvmsg(1)

    for _ in range(4):
        timed(rally)
        # The agent cannot find a wait this short, so only the kernel can tell it from the others.
        for _ in range(10):
            timed(nap, 0.01)


def competing():
    start = threading.Barrier(2)

    def compete():
        start.wait()
        timed(work, end - time.perf_counter())

    rival, end = threading.Thread(target=compete), time.perf_counter() + 2
    rival.start()
    compete()
    rival.join()


def releasing():
    kept, released = library(keep_gil=True).checksum, library().checksum

    def keeps():
        kept()

    def releases():
        released()

    for _ in range(25):
        timed(keeps)
        timed(releases)
        timed(releases)


def paused():
    """Asks the host of a guest for pauses, and runs until each has come."""

    def stand_still():
        with open("/dev/console", "w") as console:
            before = time.perf_counter()
            print("\nguest-pause", file=console)
        while (now := time.perf_counter()) - before < 0.4:
            before = now
        # QEMU lets the CPU go on for a moment before it delivers the late tick.
        while time.perf_counter() < now + 0.1:
            pass

    for _ in range(4):
        timed(stand_still)
        timed(work, 0.5)


def asleep():
    timed(nap, 1)


if sys.argv[1] == "asleep":
    for _ in range(50):
        threading.Thread(target=forgotten, daemon=True).start()
wait_for_profiler()
globals()[sys.argv[1]]()
for name, seconds in spent.items():
    print("spent", name, seconds, flush=True)
os._exit(0)
