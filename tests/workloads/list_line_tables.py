"""Prints each code object of the standard library: first line, line table, and (offset, line)s."""

import dis
import glob
import json
import os
import sys
import types
import warnings


def show(code):
    if sys.version_info >= (3, 10):
        table = code.co_linetable
        runs = [run for run in code.co_lines() if run[2] is not None and run[0] < run[1]]
        lines = [(at, line) for start, end, line in runs for at in (start, end - 2)]
    else:
        table, lines = code.co_lnotab, list(dis.findlinestarts(code))
    print(json.dumps([code.co_firstlineno, list(table), lines]))
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            show(constant)


warnings.simplefilter("ignore")
for path in glob.glob(os.path.dirname(os.__file__) + "/**/*.py", recursive=True):
    if "/site-packages/" not in path and "/test" not in path:
        with open(path, "rb") as source:
            show(compile(source.read(), path, "exec"))
