"""One busy thread, started first, among as many idle ones as the first argument says."""

import _thread
import sys
import threading

from harness import library, run

cases = library()
all_started, finished = threading.Event(), threading.Event()


def work():
    cases.checksum()  # hot


def busy():
    all_started.wait()
    run(work)  # hot
    done.release()


done = _thread.allocate_lock()
done.acquire()
_thread.stack_size(256 * 1024)
_thread.start_new_thread(busy, ())
for _ in range(int(sys.argv[1])):
    threading.Thread(target=finished.wait).start()
all_started.set()
done.acquire()
finished.set()
