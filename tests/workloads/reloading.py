"""Two libraries with different frames take turns at one address."""

import _ctypes

from harness import SECONDS, library, run


def first():
    plugin.first_outer()  # hot


def second():
    plugin.second_outer()  # hot


addresses = set()
for name, work in [("first", first), ("second", second)] * 5:
    plugin = library(f"lib{name}.so")
    addresses.add(plugin.page_number())
    run(work, SECONDS / 5)  # hot
    _ctypes.dlclose(plugin._handle)
assert len(addresses) == 1, addresses
