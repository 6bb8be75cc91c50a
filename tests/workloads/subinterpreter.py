"""One thread runs code in a second interpreter, and has a thread state in each."""

import os

import _interpreters

INNER = f"""
import sys
sys.path.insert(0, {os.path.dirname(__file__)!r})
from harness import run
def crunch():
    return sum(range(500_000))
run(crunch)
"""


def host():
    failure = _interpreters.exec(_interpreters.create(), INNER)  # hot
    assert failure is None, failure


host()  # hot
