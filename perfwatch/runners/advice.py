"""Remedies that every backend gives."""

import ctypes
import sys

from perfwatch.errors import UnavailableError

NO_MEMORY_ADVICE = "The GPU is out of memory: try smaller shapes, or free it."
CPU_ADVICE = "To measure on the CPU instead, pass --backend onnxruntime, or set the model's `backend`."


class NoBackendError(UnavailableError):
    """The GPU, or TensorRT's library or program, is missing."""

    def __init__(self, cause: str, outside: str = "") -> None:
        super().__init__(f"{cause} {CPU_ADVICE}", outside)
        self.without_cpu_advice = cause


def install_advice(extra: str) -> str:
    """Of `gpu` and `tensorrt`, the one for this driver."""
    if extra in ("gpu", "tensorrt") and drivers_cuda() in (11, 12):
        extra += "-cu12"
    return f"Install perfwatch's `{extra}` extra: in its checkout, run `pip install '.[{extra}]'`."


def drivers_cuda() -> int | None:
    """The newest major version that it runs. Its own library is asked, as the bindings may be missing."""
    version = ctypes.c_int()
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000 or None


def tells_of_no_memory(output: str) -> bool:
    return "outofmemory" in output.lower().replace(" ", "")
