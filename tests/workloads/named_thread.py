"""A thread that only `threading` knows by name, as `hot pursuit of a long name`."""

import threading
import time

from harness import SECONDS, library, report

cases = library()


def work():
    while time.thread_time() < SECONDS:
        cases.checksum()  # hot
    report(time.thread_time())


threading.Thread(target=work, name="hot pursuit of a long name").start()
