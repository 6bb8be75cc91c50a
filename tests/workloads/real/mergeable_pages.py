"""Holds pages for the kernel's merging thread to search, until it reads a line."""

import mmap
import os

pages = mmap.mmap(-1, 8 << 20, flags=mmap.MAP_PRIVATE)
pages.write(os.urandom(len(pages)))
pages.madvise(mmap.MADV_MERGEABLE)
print("ready", flush=True)
input()
