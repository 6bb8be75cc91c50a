"""Spends its time in shallow.c."""

import ctypes
import sys

ctypes.CDLL("./shallow.so").work(int(sys.argv[1]))
