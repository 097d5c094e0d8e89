"""Wait for the work that this process has queued on its GPUs, whichever library queued it."""

import ctypes
from ctypes import byref, c_int, c_uint, c_void_p

from perfwatch.errors import UnavailableError

DRIVER = "libcuda.so.1"


class GpuWork:
    """It never starts CUDA or makes a context, so a program on the CPU stays there."""

    def __init__(self, driver: ctypes.CDLL) -> None:
        self._driver = driver
        self._primary_contexts: list[int | None] = []

    @classmethod
    def find(cls) -> "GpuWork | None":
        """None on a machine without NVIDIA's driver."""
        try:
            return cls(ctypes.CDLL(DRIVER))
        except OSError:
            return None

    def find_contexts(self) -> None:
        """CUDA's runtime shares one context a device among all threads, which may not be current in ours."""
        driver, count = self._driver, c_int(0)
        self._primary_contexts = []
        if driver.cuDeviceGetCount(byref(count)):
            return  # nothing has started CUDA
        for index in range(count.value):
            device, flags, is_active, context = c_int(), c_uint(), c_int(), c_void_p()
            _check(driver.cuDeviceGet(byref(device), index))
            _check(driver.cuDevicePrimaryCtxGetState(device, byref(flags), byref(is_active)))
            if is_active.value:
                _check(driver.cuDevicePrimaryCtxRetain(byref(context), device))
                _check(driver.cuDevicePrimaryCtxRelease_v2(device))
                self._primary_contexts.append(context.value)

    def wait(self) -> None:
        driver, current = self._driver, c_void_p()
        if driver.cuCtxGetCurrent(byref(current)):
            return
        if current.value:
            _check(driver.cuCtxSynchronize())
        for context in self._primary_contexts:
            if context != current.value:
                _check(driver.cuCtxPushCurrent_v2(c_void_p(context)))
                status = driver.cuCtxSynchronize()
                _check(driver.cuCtxPopCurrent_v2(byref(c_void_p())))
                _check(status)


def _check(status: int) -> None:
    if status:
        raise UnavailableError(
            f"CUDA failed with error {status} while the program's GPU work was waited for. "
            "Run the program with CUDA_LAUNCH_BLOCKING=1 to see which call caused it."
        )
