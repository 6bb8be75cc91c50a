"""Calls a Cython module that has been built in the working folder."""

import os
import sys

from harness import run

sys.path.insert(0, os.getcwd())
circle = __import__("shapes").Circle()


def work():
    circle.area()  # hot


run(work)  # hot
