"""Imports and ordinary work, with no loop that is made to be easy."""

import json
import re
import sqlite3
import time
import zlib

import numpy

rows = [{"id": n, "name": f"row {n}", "tags": ["a", "b"] * (n % 5)} for n in range(2000)]
matrix = numpy.random.default_rng(1).random((300, 300))
database = sqlite3.connect(":memory:")
database.execute("create table rows (id, name)")
while time.process_time() < 3:
    text = json.dumps(rows)
    json.loads(zlib.decompress(zlib.compress(text.encode())))
    re.sub(r'"(\w+) (\d+)"', lambda match: match[2], text)
    database.executemany("insert into rows values (:id, :name)", rows)
    database.execute("select name, count(*) from rows group by name").fetchall()
    database.execute("delete from rows")
    numpy.sort(numpy.fft.fft(numpy.exp(matrix @ matrix / 300)).real)
    numpy.linalg.svd(matrix[:60, :60])
