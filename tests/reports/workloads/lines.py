"""One function with a line each for the interpreter, a library and the kernel."""

import os
import time
import zlib


def work(data, source):
    total = 0
    for number in range(100_000):
        total += number * number
    zlib.compress(data)  # </script> stays text
    os.read(source, 1 << 20)


def never_called():
    return "unsampled source"


def main():
    data, source = os.urandom(150_000), os.open("/dev/urandom", os.O_RDONLY)
    end = time.process_time() + 0.8
    while time.process_time() < end:
        work(data, source)


main()
