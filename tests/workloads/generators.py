"""A coroutine awaits another, which drives a generator through a second one."""

from harness import library, run

cases = library()


def produce():
    yield cases.checksum()  # hot


def relay():
    yield from produce()  # hot


async def consume():
    return sum(relay())  # hot


async def serve():
    await consume()  # hot


def work():
    list(serve().__await__())  # hot


run(work)  # hot
