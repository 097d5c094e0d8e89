"""The device that a backend runs on, named alike by all of them."""

import ctypes
import platform
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from perfwatch.engine.measurement import Device
from perfwatch.program.gpu import DRIVER
from perfwatch.readers.trtexec.settings import device_of
from perfwatch.runners.protocol import Job, Platform
from perfwatch.runners.trt.cuda import describe_device

_FINE_NS = 50_000


def has_gpu() -> bool:
    """The driver itself is asked, so that missing bindings cannot make a GPU's run pass for a CPU's."""
    try:
        driver = ctypes.CDLL(DRIVER)
    except OSError:
        return False
    count = ctypes.c_int(0)
    return not (driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))) and count.value > 0


def cpu_platform(backend: str, tools: Mapping[str, str] = {}) -> Platform:
    name = cpu_name()
    signature = (backend, *tools.values(), name, cpu_features())
    return Platform(device=Device(name=name), tools=dict(tools), signature=signature, is_gpu=False)


def gpu_platform(job: Job, backend: str, tools: Mapping[str, str] = {}) -> Platform:
    gpu = describe_device(job.machine.device)
    # Under trtexec's labels, so that all backends and ingested logs name a device alike.
    labelled = {
        "Selected Device": gpu.name,
        "Compute Capability": gpu.compute_capability,
        "SMs": gpu.sms,
        "Device Global Memory": gpu.memory_mib,
        "Memory Clock Rate": gpu.memory_clock_ghz,
    }
    device = device_of(labelled, job.model.dla_core) or Device()
    return Platform(
        device=device,
        tools={**tools, "CUDA": gpu.cuda_version},
        signature=(backend, *tools.values(), str(device.name), str(gpu.sms)),
        uuid=gpu.uuid,
        pci_bus_id=gpu.pci_bus_id,
        product=gpu.name,
    )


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
