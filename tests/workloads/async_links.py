"""Brief tasks that reuse each other's addresses, each awaited in the way that it is named for."""

import asyncio
import time
import types

import harness


async def child():
    await asyncio.sleep(0)  # hot
    sum(range(8000))  # hot


async def directly(start):
    await start()  # hot


async def gather(start):
    await asyncio.gather(start())  # hot


async def gather_twice(start):
    await asyncio.gather(asyncio.gather(start()))  # hot


async def group(start):
    async with asyncio.TaskGroup() as tasks:  # hot
        start(tasks.create_task)


async def wait(start):
    await asyncio.wait([start()])  # hot


async def wait_for(start):
    await asyncio.wait_for(start(), 1000)  # hot


async def shield(start):
    await asyncio.shield(start())  # hot


async def second_callback(start):
    task = start()
    task.add_done_callback(lambda _: None)
    await task  # hot


async def rows(start):
    yield await start()  # hot


async def generator(start):
    async for _ in rows(start):  # hot
        pass


class Awaitable:
    def __init__(self, start):
        self.start = start

    def __await__(self):
        yield from directly(self.start).__await__()  # hot


async def wrapper(start):
    await Awaitable(start)  # hot


async def parent(way, start):
    await way(start)  # hot


def starter(name):
    own = types.FunctionType(child.__code__.replace(co_qualname=f"{name}_child"), globals())
    return lambda create=asyncio.create_task: create(own(), name=f"{name} child")


async def main():
    ways = [directly, gather, gather_twice, group, wait, wait_for, shield, second_callback]
    ways = [(way, starter(way.__name__)) for way in [*ways, generator, wrapper]]
    while time.thread_time() < end:
        for way, start in ways:
            await asyncio.create_task(parent(way, start), name=f"{way.__name__} parent")  # hot


harness.wait_for_profiler()
end = time.thread_time() + 2 * harness.SECONDS
asyncio.run(main())
