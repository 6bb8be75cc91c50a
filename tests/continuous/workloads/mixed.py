"""Keeps every core busy with Python, C libraries and system calls, until it is killed."""

import ast
import asyncio
import ctypes
import decimal
import hashlib
import json
import os
import re
import signal
import sqlite3
import zlib
from pathlib import Path

PR_SET_PDEATHSIG = 1
SOURCE = Path(json.decoder.__file__).read_text()
ROWS = [{"id": n, "name": f"user{n * 7919 % 1000}", "tags": ["a", "b"]} for n in range(2000)]


def serialise():
    text = json.dumps(sorted(ROWS, key=lambda row: row["name"]))
    re.findall(r"user(\d+)", text)
    hashlib.sha256(zlib.compress(text.encode())).digest()
    json.loads(text)


def analyse():
    ast.unparse(ast.parse(SOURCE))
    sum(decimal.Decimal(n).sqrt() for n in range(500))


def query():
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE users (id, name)")
    database.executemany("INSERT INTO users VALUES (:id, :name)", ROWS)
    database.execute("SELECT name, count(*) FROM users GROUP BY name").fetchall()
    database.close()


async def relay():
    async def step():
        for _ in range(20):
            os.stat(__file__)
            await asyncio.sleep(0)

    await asyncio.gather(*(step() for _ in range(20)))


def main():
    for _ in range(len(os.sched_getaffinity(0)) - 1):
        if os.fork() == 0:
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            break
    while True:
        serialise()
        analyse()
        query()
        asyncio.run(relay())


main()
