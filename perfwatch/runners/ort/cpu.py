"""Which CPU this is."""

import platform
import subprocess
import sys
from contextlib import suppress
from pathlib import Path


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


def _cpuinfo(field: str) -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text(errors="replace").splitlines():
            name, _, value = line.partition(":")
            if name.strip() == field:
                return value
    return ""
