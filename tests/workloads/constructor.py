"""The interpreter specialises a hot call of a class, and puts a frame of its own under it."""

from harness import library, run

cases = library()


class Row:
    def __init__(self, slow):
        if slow:
            cases.checksum()  # hot


def work(slow=True):
    Row(slow)  # hot


for _ in range(1000):
    work(slow=False)
run(work)  # hot
