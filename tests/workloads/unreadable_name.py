"""A function in mid-stack whose name points at memory that is not mapped."""

import ctypes
import os

from harness import library, run

cases = library()


def damaged():
    work()  # hot


def work():
    cases.checksum()  # hot


code = damaged.__code__
name = id(code.co_qualname)
words = (ctypes.c_size_t * 20).from_address(id(code))
for index, word in enumerate(words):
    if word == name:
        words[index] = 4096
run(damaged)  # hot
os._exit(0)
