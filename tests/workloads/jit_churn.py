"""Executors are made and freed all the time."""

from harness import run

SOURCE = """
def crunch():
    total = 0
    for step in range(60_000):
        total = (total * 31 + step) % 1_000_003
"""
versions = []
for _ in range(1000):
    scope = {}
    exec(compile(SOURCE, "<churn>", "exec"), scope)
    versions.append(scope.pop("crunch"))


def work():
    versions.pop()()  # hot


run(work)  # hot
