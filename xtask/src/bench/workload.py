"""The benchmark's targets. Each works until it is killed, and counts its rounds in a file."""

import hashlib
import json
import mmap
import os
import resource
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

Work = Callable[[], object]


def forever(work: Work) -> None:
    with open(sys.argv[2], "r+b") as file:
        rounds = memoryview(mmap.mmap(file.fileno(), 8)).cast("Q")
    work()
    print("ready", flush=True)
    while True:
        work()
        rounds[0] += 1


def crunch() -> None:
    total = 0
    for step in range(2000):
        total = (total * 31 + step) % 1_000_003


def under(levels: int, call: str, work: Work) -> None:
    """Runs `work` under that many distinct functions, each calling the next as `call` says."""
    scope: dict[str, Any] = {"level_0": lambda _: forever(work)}
    for level in range(1, levels + 1):
        exec(f"def level_{level}(_): return {call.format(f'level_{level - 1}')}", scope)
    scope[f"level_{levels}"](0)


def with_frames(count: int, work: Work) -> None:
    # The module, this function, `under`, the lambda, `forever` and `work` are six of them.
    under(count - 6, "{}(0)", work)


def numeric() -> Work:
    import numpy

    matrix = numpy.random.default_rng(1).random((200, 200))
    return lambda: numpy.sort(numpy.exp(matrix @ matrix / 200))


def tensors() -> Work:
    import torch

    torch.set_num_threads(1)
    layer, batch = torch.nn.Linear(256, 256), torch.ones(64, 256)
    return lambda: layer(batch).relu().sum().backward()


def requests() -> Work:
    import flask

    app = flask.Flask("shop")
    app.route("/")(lambda: json.dumps([{"id": number} for number in range(200)]))
    client = app.test_client()
    return lambda: client.get("/")


def ping_pong() -> Work:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    (from_near, to_far), (from_far, to_near) = os.pipe(), os.pipe()

    def answer() -> None:
        while os.read(from_near, 1):
            os.write(to_near, b".")

    threading.Thread(target=answer, daemon=True).start()
    return lambda: (os.write(to_far, b"."), os.read(from_far, 1))


def paced_ping_pong() -> Work:
    """Adds as much arithmetic to each exchange as makes 100,000 switches a second."""
    exchange = ping_pong()

    def seconds(work: Work) -> float:
        def once() -> float:
            start = time.perf_counter()
            for _ in range(1000):
                work()
            return (time.perf_counter() - start) / 1000

        return sorted(once() for _ in range(9))[4]

    def switches() -> int:
        usage = resource.getrusage(resource.RUSAGE_SELF)
        return usage.ru_nvcsw + usage.ru_nivcsw

    before = switches()
    spare = -seconds(exchange) + (switches() - before) / 9000 / 100_000
    steps = range(max(0, int(spare / seconds(lambda: sum(range(1000))) * 1000)))
    return lambda: (sum(steps), exchange())


def on_every_core() -> Work:
    data = bytes(1 << 20)

    def digest() -> None:
        while True:
            hashlib.sha256(data)

    for _ in range(len(os.sched_getaffinity(0)) - 1):
        threading.Thread(target=digest, daemon=True).start()
    return lambda: hashlib.sha256(data)


sys.setrecursionlimit(5000)
name = sys.argv[1]
for _ in range({"threads-200": 199, "idle-1000": 999}.get(name, 0)):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
if name.startswith("idle"):
    print("ready", flush=True)
    threading.Event().wait()
elif name == "callbacks-150":
    under(150, "sorted([0], key={})", crunch)
elif name == "native-30":
    under(24, "next(map({}, [0]))", crunch)
else:
    makers = {
        "numpy": numeric,
        "torch": tensors,
        "flask": requests,
        "ping-pong": paced_ping_pong,
        "bare-ping-pong": ping_pong,
        "every-core": on_every_core,
    }
    with_frames(900 if name == "frames-900" else 30, makers.get(name, lambda: crunch)())
