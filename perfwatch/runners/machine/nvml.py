"""One GPU as NVML sees it. NVML is missing or partial on some machines, so any answer may be None."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from perfwatch.runners.protocol import Platform

T = TypeVar("T")
# Drivers before 535, and the `pynvml` package that may shadow nvidia-ml-py, have only the second.
_REASONS = ("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons")


class Sample(NamedTuple):
    sm_mhz: int | None
    memory_mhz: int | None
    temperature_c: int | None
    throttle_bits: int | None
    compute_pids: list[int] | None


class Gpu:
    def __init__(self, nvml: Any, handle: Any) -> None:
        self._nvml, self._handle = nvml, handle
        self._whole = _ask(nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle, handle) or handle
        mig_mode = _ask(nvml.nvmlDeviceGetMigMode, self._whole)
        self.is_partitioned = bool(mig_mode and mig_mode[0] == nvml.NVML_DEVICE_MIG_ENABLE)

    @classmethod
    def find(cls, platform: Platform) -> "Gpu | None":
        """Never by index: CUDA and NVML number devices differently."""
        nvml = _start() if platform.is_gpu else None
        if nvml is None:
            return None
        lookups: list[tuple[Callable[[Any], Any], object]] = []
        if platform.uuid:
            bare = platform.uuid.removeprefix("GPU-").removeprefix("MIG-")
            lookups += [(nvml.nvmlDeviceGetHandleByUUID, prefix + bare) for prefix in ("GPU-", "MIG-")]
        if platform.pci_bus_id:
            lookups.append((nvml.nvmlDeviceGetHandleByPciBusId, platform.pci_bus_id))
        for lookup, key in lookups:
            if handle := _ask(lookup, key):
                return cls(nvml, handle)
        if lookups:
            return None
        # trtexec 8 prints only a name, which will do where one GPU has it.
        count = _ask(nvml.nvmlDeviceGetCount) or 0
        handles = filter(None, (_ask(nvml.nvmlDeviceGetHandleByIndex, at) for at in range(count)))
        namesakes = [handle for handle in handles if _ask(nvml.nvmlDeviceGetName, handle) == platform.product]
        return cls(nvml, namesakes[0]) if len(namesakes) == 1 else None

    def uuid(self) -> str | None:
        return _ask(self._nvml.nvmlDeviceGetUUID, self._handle)

    def driver(self) -> str | None:
        return _ask(self._nvml.nvmlSystemGetDriverVersion)

    def max_sm_mhz(self) -> int | None:
        return _ask(self._nvml.nvmlDeviceGetMaxClockInfo, self._whole, self._nvml.NVML_CLOCK_SM)

    def utilization_percent(self) -> int | None:
        """Over the driver's last period, of up to a second."""
        rates = None if self.is_partitioned else _ask(self._nvml.nvmlDeviceGetUtilizationRates, self._whole)
        return None if rates is None else int(rates.gpu)

    def compute_pids(self) -> list[int] | None:
        if self.is_partitioned and self._whole is self._handle:
            return None  # the list would hold the neighbouring instances' processes too
        processes = _ask(self._nvml.nvmlDeviceGetComputeRunningProcesses, self._handle)
        return None if processes is None else [process.pid for process in processes]

    def sample(self) -> Sample:
        nvml, whole = self._nvml, self._whole
        reasons = (_ask(getattr(nvml, name), whole) for name in _REASONS if hasattr(nvml, name))
        return Sample(
            sm_mhz=_ask(nvml.nvmlDeviceGetClockInfo, whole, nvml.NVML_CLOCK_SM),
            memory_mhz=_ask(nvml.nvmlDeviceGetClockInfo, whole, nvml.NVML_CLOCK_MEM),
            temperature_c=_ask(nvml.nvmlDeviceGetTemperature, whole, nvml.NVML_TEMPERATURE_GPU),
            throttle_bits=next((bits for bits in reasons if bits is not None), None),
            compute_pids=self.compute_pids(),
        )


def driver_version() -> str | None:
    nvml = _start()
    return None if nvml is None else _ask(nvml.nvmlSystemGetDriverVersion)


def _start() -> Any:
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


def _ask(call: Callable[..., T], *arguments: object) -> T | None:
    from pynvml import NVMLError

    try:
        return call(*arguments)
    except NVMLError:
        return None


def with_driver(tools: dict[str, str], gpu: Gpu | None) -> dict[str, str]:
    driver = gpu and gpu.driver()
    return tools | ({"driver": driver} if driver else {})
