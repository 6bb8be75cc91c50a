"""Starts programs that each work for a few milliseconds."""

import subprocess
import sys

from harness import library, run


def work():
    checksum()  # hot


if sys.argv[1:] == ["child"]:
    checksum = library().checksum
    run(work, 0.01)  # hot
else:
    for _ in range(40):
        subprocess.run([sys.executable, "-S", __file__, "child"], check=True)
