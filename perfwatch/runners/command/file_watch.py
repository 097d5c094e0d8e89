"""See which files are read by native code, such as OpenCV's, which Python's audit hook misses."""

import ctypes
import os
import struct
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

_IN_CLOSE_NOWRITE, _IN_ONESHOT = 0x10, 0x80000000
_EVENT = struct.Struct("iIII")  # one for a file has no name after it
_MOST_WATCHED = 4096  # well within Linux's default limits


@contextmanager
def watching(files: Sequence[Path]) -> Iterator[set[Path]]:
    """At its end the set has those that were read. It stays empty where not all can be watched."""
    read = set[Path]()
    libc = ctypes.CDLL(None)
    can_watch = sys.platform == "linux" and 0 < len(files) <= _MOST_WATCHED
    if not can_watch or (queue := libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)) < 0:
        yield read
        return
    try:
        by_watch, mask = defaultdict(list), ctypes.c_uint32(_IN_CLOSE_NOWRITE | _IN_ONESHOT)
        for file in files:
            by_watch[libc.inotify_add_watch(queue, os.fsencode(file), mask)].append(file)
        yield read
        if min(by_watch) >= 0:
            read.update(file for watch in _watches_that_fired(queue) for file in by_watch[watch])
    finally:
        os.close(queue)


def _watches_that_fired(queue: int) -> Iterator[int]:
    with suppress(BlockingIOError):
        while events := os.read(queue, 2**16):
            yield from (watch for watch, mask, *_ in _EVENT.iter_unpack(events) if mask & _IN_CLOSE_NOWRITE)
