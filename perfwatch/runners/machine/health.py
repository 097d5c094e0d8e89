"""Watch the GPU while something is timed, and time it again if the machine was disturbed."""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection
from statistics import median
from typing import TypeVar

from msgspec.structs import replace

from perfwatch.engine.measurement import Health
from perfwatch.runners.machine.nvml import Gpu, Sample
from perfwatch.runners.protocol import Reporter
from perfwatch.settings.machine import Disturbance

T = TypeVar("T")

ATTEMPTS = 3
PAUSE_S = 5.0
SAMPLE_PERIOD_S = 0.2
# NVML's utilisation looks back by up to a second, so our own work takes that long to leave it.
SETTLE_S = 2.5
_IDLE_PERCENT = 10
_SLOWDOWNS = {
    0x08: "a hardware slowdown",
    0x20: "software thermal throttling",
    0x40: "hardware thermal throttling",
    0x80: "the power brake",
}
# Many GPUs reach their power cap under any full load, so it is recorded and no more.
_POWER_CAP = 0x04
_AT_REST = 0x01
# A mere change of clock or power state can set a bit for one sample.
_LASTING_SAMPLES, _LASTING_SHARE = 2, 0.1


class Monitor:
    """Make it before this process has a CUDA context, so that all who are on the GPU are strangers.

    `stays_on_gpu` is false where the work is done by other programs, which have left between timings.
    """

    def __init__(
        self,
        gpu: Gpu | None,
        reporter: Reporter,
        stays_on_gpu: bool = True,
        tolerated: Collection[Disturbance] = (),
        own_processes: int = 1,
    ) -> None:
        self._tolerated, self._own_processes = tolerated, own_processes
        self._gpu, self._reporter, self._stays_on_gpu = gpu, reporter, stays_on_gpu
        self._strangers = _present(gpu)

    def undisturbed(self, work: Callable[[], T]) -> tuple[T, Health]:
        """The first attempt that nothing disturbed, else the last."""
        if self._gpu is None:
            return work(), Health()
        for attempts in range(1, ATTEMPTS + 1):
            result, health = self._watch(self._gpu, work)
            if attempts == ATTEMPTS or not health.disturbances:
                break
            self._reporter.say(f"timing again, since {' and '.join(health.disturbances)}")
            time.sleep(PAUSE_S)
        return result, replace(health, readings={**health.readings, "attempts": attempts})

    def _watch(self, gpu: Gpu, work: Callable[[], T]) -> tuple[T, Health]:
        load = _load_from_others(gpu)
        if not self._stays_on_gpu:
            self._strangers = _present(gpu)
        others_before = self._others(gpu.compute_pids())
        samples: list[Sample] = []
        finished = threading.Event()

        def keep_sampling() -> None:
            while not finished.wait(SAMPLE_PERIOD_S):
                samples.append(gpu.sample())

        sampler = threading.Thread(target=keep_sampling, daemon=True)
        sampler.start()
        try:
            result = work()
        finally:
            finished.set()
            sampler.join()
        samples += [gpu.sample() for _ in range(max(1, _LASTING_SAMPLES - len(samples)))]

        others = max(others_before, *(self._others(sample.compute_pids) for sample in samples))
        if others and load is not None:
            load = max(load, _load_from_others(gpu) or 0)
        # The clocks of a GPU at rest, and its reasons for them, say nothing about the work.
        samples = [sample for sample in samples if not (sample.throttle_bits or 0) & _AT_REST] or samples
        lasting = max(_LASTING_SAMPLES, _LASTING_SHARE * len(samples))
        found: list[tuple[Disturbance, str]] = [
            ("throttling", f"the GPU was held back by {cause}")
            for bit, cause in _SLOWDOWNS.items()
            if sum(bool((sample.throttle_bits or 0) & bit) for sample in samples) >= lasting
        ]
        # A process that only holds memory, such as a notebook or a display server, disturbs nothing.
        if load is not None and load > _IDLE_PERCENT:
            found.append(("other_processes", f"other processes kept the GPU {load}% busy"))
        elif others > others_before:
            found.append(("other_processes", "another process started on the GPU"))
        elif others and load is None:
            found.append(("other_processes", "another process was on the GPU"))
        readings = _readings(gpu, samples, others)
        if tolerated := [phrase for kind, phrase in found if kind in self._tolerated]:
            readings["tolerated"] = " and ".join(tolerated)
        disturbances = tuple(phrase for kind, phrase in found if kind not in self._tolerated)
        return result, Health(disturbances=disturbances, readings=readings)

    def _others(self, pids: list[int] | None) -> int:
        """In a container NVML gives the host's ids, so the first newcomers are taken to be ours."""
        known = (Counter(pids) & self._strangers).total()
        return known + max(0, len(pids or ()) - known - self._own_processes)


def _present(gpu: Gpu | None) -> Counter[int]:
    """Counted, since in a sandbox all processes can have one id."""
    return Counter(pid for pid in (gpu and gpu.compute_pids()) or () if pid != os.getpid())


def _load_from_others(gpu: Gpu) -> int | None:
    """The GPU's utilisation while we do nothing. It also shows processes in other containers."""
    give_up = time.monotonic() + SETTLE_S
    while (load := gpu.utilization_percent()) and load > _IDLE_PERCENT and time.monotonic() < give_up:
        time.sleep(SAMPLE_PERIOD_S / 2)
    return load


def _readings(gpu: Gpu, samples: list[Sample], others: int) -> dict[str, str | int | float]:
    sm = [sample.sm_mhz for sample in samples if sample.sm_mhz is not None]
    memory = [sample.memory_mhz for sample in samples if sample.memory_mhz is not None]
    heat = [sample.temperature_c for sample in samples if sample.temperature_c is not None]
    bits = [sample.throttle_bits for sample in samples if sample.throttle_bits is not None]
    causes = {_POWER_CAP: "the power cap", **_SLOWDOWNS}
    throttling = ", ".join(
        cause for bit, cause in causes.items() if any(sample_bits & bit for sample_bits in bits)
    )
    readings: dict[str, str | float | None] = {
        "sm_clock_mhz": median(sm) if sm else None,
        "max_sm_clock_mhz": gpu.max_sm_mhz(),
        "memory_clock_mhz": median(memory) if memory else None,
        "temperature_c": max(heat, default=None),
        "throttling": (throttling or "none") if bits else None,
        "other_processes": others if any(sample.compute_pids is not None for sample in samples) else None,
    }
    return {name: value for name, value in readings.items() if value is not None}
