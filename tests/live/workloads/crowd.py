"""500 threads in a system call that a stop would interrupt."""

import select

import scene

poller = select.epoll()


def idle():
    poller.poll()  # idle


scene.wait_until_asleep(*[scene.start(f"idle-{number}", idle) for number in range(500)])
scene.stay()
