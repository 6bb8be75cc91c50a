"""What the workloads share. A line that a true stack shows ends in a comment with its name."""

import sys
import threading
import time


def start(name, work, *arguments):
    thread = threading.Thread(name=name, target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def wait_until_asleep(*threads):
    """A thread that waits for the GIL wakes every 5 ms, and one that is blocked does not."""

    def switches():
        for thread in threads:
            with open(f"/proc/self/task/{thread.native_id}/status", errors="replace") as status:
                yield [line for line in status if line.startswith(("State", "voluntary"))]

    before = None
    while True:
        now = list(switches())
        if now == before and all("sleeping" in lines[0] for lines in now):
            return
        before = now
        time.sleep(0.02)


def ready():
    print("ready", flush=True)


def stay():
    ready()
    sys.stdin.readline()
