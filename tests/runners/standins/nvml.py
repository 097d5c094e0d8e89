"""The driver's library behind the real pynvml, whose own wrappers and structures all run."""

import ctypes

import pynvml

from tests.runners.standins.world import UUID
from tests.runners.standins.world import current as world

DRIVER = "570.86.15"
_WHOLE, _INSTANCE = 0x1000, 0x2000


def _now(by_attempt):
    return by_attempt[min(max(world.attempt, 0), len(by_attempt) - 1)]


def _give_handle(out, address):
    ctypes.cast(out, ctypes.POINTER(ctypes.c_void_p))[0] = address


def _address(handle):
    return ctypes.cast(handle, ctypes.c_void_p).value


def _text(given):
    return (given.value if isinstance(given, ctypes.c_char_p) else given).decode()


class _Library:
    def nvmlInitWithFlags(flags):
        return 0 if world.nvml else pynvml.NVML_ERROR_DRIVER_NOT_LOADED

    def nvmlSystemGetDriverVersion(out, size):
        out.value = DRIVER.encode()

    def nvmlDeviceGetCount(out):
        out._obj.value = 1

    def nvmlDeviceGetHandleByIndex(index, out):
        _give_handle(out, _WHOLE)

    def nvmlDeviceGetHandleByUUID(uuid, out):
        known = {None: UUID, "uuid": UUID.replace("GPU", "MIG"), "parent": None}[world.mig]
        if _text(uuid) != known:
            return pynvml.NVML_ERROR_NOT_FOUND
        return _give_handle(out, _INSTANCE if world.mig else _WHOLE)

    def nvmlDeviceGetHandleByPciBusId(bus_id, out):
        assert _text(bus_id) == "0000:3B:00.0"
        _give_handle(out, _WHOLE)

    def nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle, out):
        return (
            _give_handle(out, _WHOLE) if _address(handle) == _INSTANCE else pynvml.NVML_ERROR_INVALID_ARGUMENT
        )

    def nvmlDeviceGetMigMode(handle, now, pending):
        now._obj.value = pending._obj.value = int(bool(world.mig))

    def nvmlDeviceGetName(handle, out, size):
        out.value = world.gpu.encode()

    def nvmlDeviceGetUUID(handle, out, size):
        out.value = UUID.encode()

    def nvmlDeviceGetClockInfo(handle, clock, out):
        out._obj.value = {pynvml.NVML_CLOCK_SM: 1395, pynvml.NVML_CLOCK_MEM: 1512}[clock.value]

    def nvmlDeviceGetMaxClockInfo(handle, clock, out):
        world.launches_at_last_look = -1  # asked as an attempt ends
        out._obj.value = 1410

    def nvmlDeviceGetTemperature(handle, sensor, out):
        out._obj.value = 61

    def nvmlDeviceGetCurrentClocksEventReasons(handle, out):
        out._obj.value = _now(world.throttle_bits)

    nvmlDeviceGetCurrentClocksThrottleReasons = nvmlDeviceGetCurrentClocksEventReasons

    def nvmlDeviceGetUtilizationRates(handle, out):
        if world.launches_at_last_look < 0:
            world.attempt += 1
        ours_still_shows = world.launches != world.launches_at_last_look
        world.launches_at_last_look = world.launches
        out._obj.gpu = 100 if ours_still_shows else _now(world.others_load)

    def nvmlDeviceGetComputeRunningProcesses(handle, count, out):
        timing = world.attempt >= 0 and 0 <= world.launches_at_last_look != world.launches
        pids = world.other_pids + [world.own_pid] * world.has_context + [77] * (world.newcomer and timing)
        count._obj.value = len(pids)
        if out is None:
            return pynvml.NVML_ERROR_INSUFFICIENT_SIZE if pids else 0
        for at, pid in enumerate(pids):
            out[at].pid = pid
        return 0


def _function(versioned_name):
    name = versioned_name.partition("_v")[0]
    if name in world.nvml_lacks:
        return lambda *arguments: pynvml.NVML_ERROR_NOT_SUPPORTED
    return lambda *arguments: getattr(_Library, name)(*arguments) or pynvml.NVML_SUCCESS


def install(patch=setattr):
    patch(pynvml, "_LoadNvmlLibrary", lambda: None)
    patch(pynvml, "_nvmlGetFunctionPointer", _function)
