"""Calls back into Python from under a C function."""


def each(callback):
    for number in range(10):
        callback(number)
