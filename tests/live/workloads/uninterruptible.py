"""The parent of a vfork sleeps until its child runs a program, and this child waits for a FIFO."""

import os

import scene


def spawn():
    opening = (os.POSIX_SPAWN_OPEN, 0, "gate", os.O_RDONLY, 0)
    os.posix_spawn("/bin/true", ["true"], {}, file_actions=[opening])  # spawn


os.mkfifo("gate")
scene.ready()
spawn()
print("through", flush=True)
