"""Tasks that wait for each other, through gather, a task group and an asynchronous generator."""

import asyncio

import scene


async def rows():
    await asyncio.get_running_loop().create_future()  # rows
    yield


async def query():
    async for _ in rows():  # query
        pass


async def handle():
    await query()  # handle


async def follow(task):
    await task  # follow


async def serve(shared):
    await asyncio.gather(shared, handle())  # serve


async def block():
    for _ in range(5):
        await asyncio.sleep(0)
    scene.stay()


async def main():
    shared = asyncio.create_task(handle(), name="shared")
    async with asyncio.TaskGroup() as group:
        group.create_task(serve(shared), name="server")
        group.create_task(follow(shared), name="follower")
        group.create_task(block(), name="blocker")


asyncio.run(main())
