"""The device that a backend runs on, named alike by all of them."""

import ctypes
from collections.abc import Mapping

from perfwatch.engine.measurement import Device
from perfwatch.program.gpu import DRIVER
from perfwatch.readers.trtexec.settings import device_of
from perfwatch.runners.machine.cpu import cpu_features, cpu_name
from perfwatch.runners.protocol import Job, Platform
from perfwatch.runners.trt.cuda import describe_device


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
