"""Starts short processes, each with code and a service name of its own, until it is killed."""

import itertools
import subprocess
import sys
import time

JOB = """
import time
def job_{0}():
    while time.process_time() < 0.04:
        sum(range(1000))
job_{0}()
"""

for number in itertools.count():
    command = [sys.executable, "-S", "-c", JOB.format(number)]
    subprocess.run(command, env={"OTEL_SERVICE_NAME": f"job-{number}"}, check=True)
    subprocess.run(["sh", "-c", "ls / | sort >/dev/null"], check=True)
    time.sleep(0.4)
