"""Imports a batch of orders and reports on it: a little Python over a lot of C."""

import json
import os
import re
import sqlite3
import tempfile
import time
import zlib

ADDRESS = re.compile(r"(?P<number>\d+) (?P<street>[\w ]+), (?P<city>\w+)")
CITIES = ["Lisbon", "Oslo", "Quito", "Hanoi"]


def make_batch(size: int) -> bytes:
    orders = [
        {"id": n, "address": f"{n % 97} Harbour Road, {CITIES[n % 4]}", "total": n * 37 % 500}
        for n in range(size)
    ]
    return json.dumps(orders).encode()


def archive(batch: bytes) -> None:
    with tempfile.TemporaryFile() as file:
        file.write(zlib.compress(batch, 9))
        file.write(os.urandom(1 << 21))


def city_of(address: str) -> str:
    match = ADDRESS.match(address)
    return match["city"] if match else "unknown"


def report(batch: bytes) -> None:
    database = sqlite3.connect(":memory:")
    database.create_function("city_of", 1, city_of)
    database.execute("create table orders (id, address, total)")
    database.executemany("insert into orders values (:id, :address, :total)", json.loads(batch))
    database.execute("select city_of(address), sum(total) from orders group by 1").fetchall()
    database.close()


def main() -> None:
    while time.process_time() < 3:
        batch = make_batch(10_000)
        archive(batch)
        report(batch)


if __name__ == "__main__":
    main()
