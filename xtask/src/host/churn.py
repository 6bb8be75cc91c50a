"""Keeps LIVE processes, and for each number that it reads runs that many short ones.

After those, each live process works for a moment, and then it prints a line.
"""

import os
import signal
import sys
import time
from typing import Callable

EXEC_EVERY = 10


def work(seconds: float) -> None:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sorted(range(100), key=lambda number: number * number % 7)


def fork(child: Callable[[], None]) -> int:
    pid = os.fork()
    if pid == 0:
        try:
            child()
            os._exit(0)
        finally:
            os._exit(1)
    return pid


def serve(answers: int) -> None:
    while True:
        signal.sigwait([signal.SIGUSR1])
        work(0.003)
        os.write(answers, b".")


def run_short(number: int) -> None:
    if number % EXEC_EVERY == 0:
        pid = os.posix_spawn(sys.executable, [sys.executable, "-S", "-c", "pass"], os.environ)
    else:
        pid = fork(lambda: work(0.001))
    assert os.waitpid(pid, 0)[1] == 0


def main() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    heard, answers = os.pipe()
    live = [fork(lambda: serve(answers)) for _ in range(int(sys.argv[1]))]
    print("ready", flush=True)
    for line in sys.stdin:
        for number in range(int(line)):
            run_short(number)
        for pid in live:
            os.kill(pid, signal.SIGUSR1)
            os.read(heard, 1)
        print("ready", flush=True)
    for pid in live:
        os.kill(pid, signal.SIGKILL)


main()
