"""Runs a shell command, and prints its exit code and its peak memory in KiB.

A process's peak starts at its parent's, so the parent is this small script and not perfwatch.
"""

import os
import signal
import sys

if __name__ == "__main__":
    streams = [(os.POSIX_SPAWN_DUP2, 2, 1)]
    shell = os.posix_spawn(
        "/bin/sh",
        ["sh", "-c", sys.argv[1]],
        os.environ,
        file_actions=streams,
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # which Python ignores
    )
    _, status, usage = os.wait4(shell, 0)
    print(os.waitstatus_to_exitcode(status), usage.ru_maxrss, flush=True)
