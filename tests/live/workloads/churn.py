"""Starts threads that end at once."""

import scene

scene.ready()
while True:
    for thread in [scene.start("brief", int) for _ in range(4)]:
        thread.join()
