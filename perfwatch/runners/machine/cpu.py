"""Which CPU this is, and whether its time can be told from that of other processes."""

import platform
import subprocess
import sys
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

_FINE_NS = 50_000


def cpu_name() -> str:
    name = _cpuinfo("model name")
    if not name and sys.platform == "darwin":
        with suppress(OSError, subprocess.CalledProcessError):
            name = subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True)
    return " ".join((name or platform.processor() or platform.machine() or "CPU").split())


def cpu_features() -> str:
    """They decide the blocked layout's width, and virtual CPUs of one name can differ in them."""
    flags = (_cpuinfo("flags") or _cpuinfo("Features")).split()
    return " ".join(sorted(flag for flag in flags if flag.startswith(("avx", "amx", "fma", "asimd", "sve"))))


def has_fine_thread_clock() -> bool:
    """Windows and some sandboxes count a thread's time in ticks of 10 ms or more."""
    readings = [time.thread_time_ns()]
    while len(readings) < 4:
        if (now := time.thread_time_ns()) != readings[-1]:
            readings.append(now)
    return min(later - earlier for earlier, later in pairwise(readings)) < _FINE_NS


def _cpuinfo(field: str) -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text(errors="replace").splitlines():
            name, _, value = line.partition(":")
            if name.strip() == field:
                return value
    return ""
