"""One task works while another waits."""

import asyncio


async def crunch():
    while True:
        sum(range(20000))
        await asyncio.sleep(0)


async def main():
    idle = asyncio.create_task(asyncio.Event().wait(), name="idler")
    print("ready", flush=True)
    await asyncio.gather(idle, asyncio.create_task(crunch(), name="cruncher"))


asyncio.run(main())
