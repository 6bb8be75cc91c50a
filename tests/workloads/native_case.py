"""Calls the C function that the first argument names."""

import sys

from harness import library, run

function = getattr(library(), sys.argv[1])


def work():
    function()  # hot


run(work)  # hot
