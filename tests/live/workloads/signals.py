"""Signals itself without a pause, and says how many never came."""

import os
import signal

import scene

sent = received = 0


def count(*_):
    global received
    received += 1


signal.signal(signal.SIGUSR1, count)
scene.ready()
while sent % 100 or not os.path.exists("enough"):
    signal.raise_signal(signal.SIGUSR1)
    sent += 1
print("lost", sent - received, flush=True)
