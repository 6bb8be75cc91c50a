"""The main thread never lets go of the GIL, in a regular expression that does not end."""

import ctypes
import os
import re
import sys

import scene

reader, writer = os.pipe()
pattern, with_gil = re.compile("(a|aa)+b"), ctypes.PyDLL(None)


def starve():
    os.read(reader, 1)  # starve


def hog():
    with_gil.write(writer, b"!", 1)
    with_gil.write(1, b"ready\n", 6)
    pattern.match("a" * 200)  # hog


sys.setswitchinterval(1000)
scene.wait_until_asleep(scene.start("starved", starve))
hog()
