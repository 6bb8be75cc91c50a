"""A server under load. It prints what each handler spent, working and waiting."""

import asyncio
import collections
import importlib
import sys
import time

import harness

CLIENTS = 4
spent = collections.Counter()


def work(name, seconds):
    start = time.thread_time()
    while time.thread_time() - start < seconds:
        sum(range(300))
    spent[name] += time.thread_time() - start


async def wait(name, seconds):
    start = time.monotonic()
    await asyncio.sleep(seconds)  # hot
    spent[name] += time.monotonic() - start


async def render():
    work("render", 0.003)  # hot


async def query():
    await wait("query", 0.06)  # hot


async def rank():
    work("rank", 0.001)  # hot


async def fetch():
    await wait("fetch", 0.02)  # hot


async def report():
    await asyncio.gather(render(), query())  # hot


async def search():
    async with asyncio.TaskGroup() as group:  # hot
        group.create_task(rank(), name="ranking")
        group.create_task(fetch(), name="fetching")


async def connection(reader, writer):
    while path := (await reader.readline()).decode().strip():
        handler = {"/report": report, "/search": search}[path]
        await asyncio.create_task(handler(), name=f"GET {path}")  # hot
        writer.write(b"done\n")
    writer.close()


async def client(address, number):
    await asyncio.sleep(number * 0.023)
    reader, writer = await asyncio.open_connection(*address)
    for path in [b"/report\n", b"/search\n"] * 20:
        writer.write(path)
        await reader.readline()
    writer.close()
    await writer.wait_closed()


async def main():
    server = await asyncio.start_server(connection, "127.0.0.1", 0)
    address = server.sockets[0].getsockname()
    await asyncio.gather(*(client(address, number) for number in range(CLIENTS)))
    server.close()


runner = importlib.import_module(sys.argv[1])
harness.wait_for_profiler()
runner.run(main())
for name, seconds in spent.items():
    print("spent", name, seconds)
