"""Runs machine code from anonymous memory, and names it in a perf map or a jitdump if asked."""

import ctypes
import mmap
import os
import platform
import shutil
import struct
import sys

from harness import library, run

# Each calls its argument. The second one's frame has a size that only its unwind table tells.
if platform.machine() == "aarch64":
    FRAMED = bytes.fromhex("fd7bbea9 fd030091 00003fd6 fd7bc2a8 c0035fd6")
    # str x30, [sp, -32]!; blr x0; ldr x30, [sp]; mov x1, 32; add sp, sp, x1; ret
    OPAQUE = bytes.fromhex("fe0f1ef8 00003fd6 fe0340f9 010480d2 ff63218b c0035fd6")
    COMMON, RULES = "04 78 1e 01 1b 0c1f00 0000 0000", "00 41 0e20 9e04 44 0e00 de 0000"
else:
    FRAMED = bytes.fromhex("55 4889e5 4883ec20 ffd7 c9 c3")
    # mov eax, 24; sub rsp, rax; call; add; ret
    OPAQUE = bytes.fromhex("b818000000 4829c4 ffd7 4883c418 c3")
    COMMON, RULES = "01 78 10 01 1b 0c0708 9001 0000", "00 48 0e20 46 0e08 00"
how = sys.argv[1]
code = OPAQUE if how == "jitdump" else FRAMED
memory = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
memory[1024 : 1024 + len(code)] = code
address = ctypes.addressof(ctypes.c_char.from_buffer(memory)) + 1024


def record(kind, body):
    return struct.pack("<IIQ", kind, 16 + len(body), 0) + body


def write_jitdump():
    common = struct.pack("<II", 20, 0) + bytes.fromhex("01 7a5200" + COMMON)
    rules = bytes.fromhex(RULES)
    back = (len(code) + 7 & ~7) + 32
    table = common + struct.pack("<IIiI", 12 + len(rules), 28, -back, len(code)) + rules
    with open(f"jit-{os.getpid()}.dump", "wb+") as dump:
        dump.write(struct.pack("<6I2Q", 0x4A695444, 1, 40, 62, 0, os.getpid(), 0, 0))
        dump.write(record(4, struct.pack("<3Q", len(table), 0, 0) + table))
        dump.write(record(0, struct.pack("<5Q", 0, address, address, len(code), 0) + b"dumped\0"))
        dump.write(record(0, bytes(64))[:30])
        dump.flush()
        return mmap.mmap(dump.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_EXEC)


perf_map = f"/tmp/perf-{os.getpid()}.map"
if how == "jitdump":
    announcement = write_jitdump()
elif how == "fifo":
    os.mkfifo(perf_map)
elif how != "unnamed":
    with open(perf_map, "w") as out:
        out.write(f"{address:x} {len(code):x} mapped\n")
    if how == "foreign":
        os.chown(perf_map, 54321, -1)
generated = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)
checksum = library().checksum
if how == "symlink":
    os.mkdir("private", 0o700)
    os.chown(shutil.move(perf_map, "private/map"), 54321, -1)
    os.symlink(os.path.abspath("private/map"), perf_map)
    os.setuid(54321)


def work():
    generated(checksum)  # hot


run(work)  # hot
