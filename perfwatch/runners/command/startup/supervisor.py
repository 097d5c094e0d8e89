"""Runs a shell command, and prints its exit code and its peak memory in KiB.

A process's peak starts at its parent's, so the parent is this small script and not perfwatch. It also ends
the command when perfwatch is gone, which a command that is paused could not notice.
"""

import os
import signal
import sys
import threading


def end_with_perfwatch() -> None:
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=end_with_perfwatch, daemon=True).start()
    streams = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0), (os.POSIX_SPAWN_DUP2, 2, 1)]
    shell = os.posix_spawn(
        "/bin/sh",
        ["sh", "-c", sys.argv[1]],
        os.environ,
        file_actions=streams,
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # which Python ignores
    )
    _, status, usage = os.wait4(shell, 0)
    print(os.waitstatus_to_exitcode(status), usage.ru_maxrss, flush=True)
    os._exit(0)
