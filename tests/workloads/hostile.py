"""Sets the trap that the first argument names, and spends its time in it as the thread `trap`."""

import ctypes
import gc
import os
import shutil
import struct
import sys
import time
import zlib

from harness import library, name_thread, wait_for_profiler

GIB = 1 << 30
cases = library()
word = ctypes.c_size_t.from_address


def spin(work, seconds=0.3):
    name_thread(b"trap")
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        work()
    name_thread(b"done")


def leave():
    """The interpreter would not survive tidying up."""
    wait_for_profiler()
    os._exit(0)


def cycle():
    def address(frame):
        return word(id(frame) + 24).value if sys.version_info >= (3, 11) else id(frame)

    def inner():
        own, caller = address(sys._getframe()), address(sys._getframe(1))
        link = next(at for at in range(0, 128, 8) if word(own + at).value == caller)
        word(caller + link).value = own
        spin(cases.checksum)
        leave()

    inner()


def lengths():
    for length in (1 << 62, (1 << 28) - 1, (1 << 32) - 1, -1):
        scope = {"cases": cases}
        exec(f"def liar_{length % 1000}(): cases.checksum()", scope)
        liar = scope[f"liar_{length % 1000}"]
        liar.__code__ = code = liar.__code__.replace(co_filename=f"file {length}")
        kept.append(liar)
        for part in (code.co_qualname, code.co_filename, code.co_linetable):
            word(id(part) + 16).value = length
        spin(liar, 0.1)


def line_tables():
    def heavy():
        cases.checksum()

    # Each byte starts a new line.
    table = b"\xd8" * (4 << 20)
    for number in range(30):
        heavy.__code__ = heavy.__code__.replace(co_linetable=table, co_firstlineno=number + 1)
        kept.append(heavy.__code__)
        spin(heavy, 0.02)


def truncated():
    plugin = ctypes.CDLL(shutil.copy(library("libfirst.so")._name, os.getcwd()))
    spin(plugin.first_outer, 0.05)
    os.truncate("libfirst.so", 100)
    spin(cases.checksum)


class Copy:
    """A library whose section headers, which the loader ignores, can be changed."""

    def __init__(self):
        with open(f"{os.environ['NATIVE']}/libfirst.so", "rb") as original:
            self.image = bytearray(original.read())
        (self.table,) = struct.unpack_from("<Q", self.image, 40)
        self.count, names = struct.unpack_from("<HH", self.image, 60)
        (self.names,) = struct.unpack_from("<Q", self.image, self.table + 64 * names + 24)

    def header(self, name):
        for at in range(self.table, self.table + 64 * self.count, 64):
            start = self.names + struct.unpack_from("<I", self.image, at)[0]
            if self.image.startswith(name + b"\0", start):
                return at

    def place(self, name, offset, size):
        struct.pack_into("<QQ", self.image, self.header(name) + 24, offset, size)
        return self

    def run(self, name=b"libfirst.so", size=0):
        folder = b"%d" % len(kept)
        os.mkdir(folder)
        with open(os.path.join(folder, name), "wb") as file:
            file.write(self.image)
            file.truncate(max(size, len(self.image)))
        kept.append(ctypes.CDLL(os.fsdecode(os.path.abspath(file.name))))
        spin(kept[-1].first_outer, 0.1)


def sparse_tables():
    for name in (b".symtab", b".strtab", b".dynsym", b".gnu.hash"):
        for size in (480 << 20, 3 * GIB // 2):
            Copy().place(name, 1 << 20, size).run(size=2 * GIB)
    # With no count in the file's header, the first section holds it.
    copy = Copy()
    struct.pack_into("<H", copy.image, 60, 0)
    struct.pack_into("<Q", copy.image, copy.table + 32, GIB // 64)
    copy.run(size=2 * GIB)


def hash_table():
    """It has no buckets, and a filter that lets every name through."""
    copy = Copy()
    table = struct.pack("<4Iq", 0, 1, 1, 6, -1)
    copy.image += bytes(-len(copy.image) % 8)
    copy.place(b".gnu.hash", len(copy.image), len(table)).image += table
    copy.run()


def packed_tables():
    packer = zlib.compressobj()
    first, block = (
        packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2)
    )
    for name in (b".debug_info", b".debug_frame"):
        for claimed in (100, 3 * GIB, 1 << 63):
            copy = Copy()
            copy.image = copy.image.replace(b".debug_aranges", b".debug_frame\0\0")
            bomb = struct.pack("<IIQQ", 1, 0, claimed, 1) + first + block * 3071
            copy.place(name, len(copy.image), len(bomb)).image += bomb
            struct.pack_into("<Q", copy.image, copy.header(name) + 8, 0x800)
            copy.run()


def line_table():
    """Its rows are in a file that it does not list."""
    copy = Copy()
    start, size = struct.unpack_from("<QQ", copy.image, copy.header(b".debug_line") + 24)
    table = copy.image[start : start + size]
    length, version = struct.unpack_from("<IH", table)
    header = 12 if version >= 5 else 10
    program = header + struct.unpack_from("<I", table, header - 4)[0]
    table[program:program] = b"\x04\x63"
    struct.pack_into("<I", table, 0, length + 2)
    copy.place(b".debug_line", len(copy.image), len(table)).image += table
    copy.run()


def names():
    markup = "</script><img src=x>\x1b[2J\n"
    copy = Copy()
    copy.image = copy.image.replace(b"first_inner", b"\xff\x1b[2J<img ;")
    run = Copy.run
    run.__code__ = run.__code__.replace(co_qualname=markup, co_filename=markup + "\udcff")
    name_thread(b"\xff\x1b[2J<img ")
    cases.checksum()
    copy.run(b"lib\xff\x1b[2J<img \n.so")


def wrong_version():
    """Runs again as a copy of the interpreter that claims to be of the next version."""
    if sys.executable.endswith("liar"):
        return lambda: spin(cases.checksum)
    address = ctypes.addressof(ctypes.c_ulong.in_dll(ctypes.pythonapi, "Py_Version"))
    with open("/proc/self/maps") as maps:
        for span, _, offset, *_ in map(str.split, maps):
            start, end = (int(bound, 16) for bound in span.split("-"))
            if start <= address < end:
                minor = address - start + int(offset, 16) + 2
    with open(shutil.copy(sys.executable, "liar"), "r+b") as liar:
        os.pwrite(liar.fileno(), bytes([sys.version_info.minor + 1]), minor)
    os.environ["PYTHONHOME"] = sys.base_prefix
    os.execv("liar", ["./liar", *sys.argv])


def as_nobody():
    """Runs a library in this folder."""
    plugin = ctypes.CDLL("./libfirst.so")
    os.setgroups([])
    os.setgid(65534)
    os.setuid(65534)
    return lambda: spin(plugin.first_outer)


kept = []
gc.disable()
trap = globals()[sys.argv[1]]
if trap in (wrong_version, as_nobody):
    trap = trap()
wait_for_profiler()
trap()
leave()
