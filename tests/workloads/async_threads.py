"""Loops in several threads of a forked child: two that work, and two that never go on."""

import asyncio
import os
import sys
import threading
import time

import harness

settled = threading.Barrier(3)


def spin():
    end = time.thread_time() + harness.SECONDS / 2
    while time.thread_time() < end:
        sum(range(1000))


async def left():
    spin()  # hot


async def right():
    spin()  # hot


async def blocked():
    asyncio.get_running_loop().run_in_executor(None, settled.wait)
    time.sleep(1000)  # hot


async def follow(tasks):
    await tasks[0]  # hot


async def deadlocked():
    first, second = [], []
    first.append(asyncio.create_task(follow(second), name="ring"))
    second.append(asyncio.create_task(follow(first), name="ring"))
    await asyncio.sleep(0)
    asyncio.get_running_loop().call_soon(settled.wait)
    await asyncio.get_running_loop().create_future()  # hot


async def main(job):
    harness.name_thread(job.__name__.encode())
    await asyncio.create_task(job(), name=f"{job.__name__} é")  # hot


def start(job):
    thread = threading.Thread(target=asyncio.run, args=[main(job)], daemon=True)
    thread.start()
    return thread


if os.fork():
    sys.exit(os.wait()[1])
start(blocked)
start(deadlocked)
settled.wait()
harness.wait_for_profiler()
for thread in [start(left), start(right)]:
    thread.join()
os._exit(0)
