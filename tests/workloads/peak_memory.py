"""Runs a command for at most a minute of CPU time, and then tells its peak memory."""

import resource
import subprocess
import sys

resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
status = subprocess.call(sys.argv[1:])
print("peak MB", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1000, file=sys.stderr)
sys.exit(status)
