"""The `tensorrt` module, with a logger that keeps its errors and with plugins loaded."""

import ctypes
from collections import deque
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from perfwatch.errors import UnavailableError
from perfwatch.runners.advice import NO_MEMORY_ADVICE, NoBackendError, install_advice, tells_of_no_memory

_ERRORS_SHOWN = 6


class Library:
    def __init__(self) -> None:
        try:
            import tensorrt as trt
        except (ImportError, OSError) as error:
            raise NoBackendError(
                f"TensorRT cannot be imported. {install_advice('tensorrt')}", str(error)
            ) from error
        if not hasattr(getattr(trt, "IBuilderConfig", None), "builder_optimization_level"):
            found = getattr(trt, "__version__", None) or trt
            raise UnavailableError(f"TensorRT 8.6 or later is needed, but this is {found}. Upgrade it.")
        errors: deque[str] = deque(maxlen=_ERRORS_SHOWN)
        worst = int(trt.ILogger.Severity.ERROR)

        class Logger(trt.ILogger):  # type: ignore[misc]
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= worst:
                    errors.append(message.strip())
                    print(message, flush=True)  # shown if the process dies

        self.trt: Any = trt
        self.logger = Logger()
        self.version = ".".join(trt.__version__.split(".")[:3])
        self._errors = errors
        self._plugins: dict[Path, ctypes.CDLL] = {}

    def load_plugins(self, paths: Iterable[Path]) -> None:
        """Needed before parsing and before deserialising."""
        self.trt.init_libnvinfer_plugins(self.logger, "")
        for path in paths:
            if path not in self._plugins:
                try:
                    self._plugins[path] = ctypes.CDLL(str(path))
                except OSError as error:
                    raise UnavailableError(
                        f"the plugin {path} cannot be loaded. Build it for this machine and this TensorRT.",
                        str(error),
                    ) from error
                # Most libraries register their plugins as they load. The others wait to be asked.
                if hasattr(self._plugins[path], "setLoggerFinder"):
                    self.trt.get_plugin_registry().load_library(str(path))
        self.forget_errors()

    def builder(self) -> Any:
        return self._start(self.trt.Builder)

    def runtime(self) -> Any:
        return self._start(self.trt.Runtime)

    def _start(self, factory: Any) -> Any:
        try:
            return factory(self.logger)
        except TypeError as error:  # how the bindings report that TensorRT returned nothing
            remedy = f"It must be the build for this driver's CUDA and this GPU. {install_advice('tensorrt')}"
            raise self.failure(f"TensorRT {self.version} cannot start", remedy) from error

    def forget_errors(self) -> None:
        self._errors.clear()

    def failure(self, what: str, remedy: str, kind: type[UnavailableError] = UnavailableError) -> Exception:
        """TensorRT answers None or False, and tells only its logger why."""
        said = "\n".join(self._errors)
        if tells_of_no_memory(said):
            kind, remedy = UnavailableError, NO_MEMORY_ADVICE
        return kind(f"{what}. {remedy}", said)


@cache
def library() -> Library:
    """One for the process: TensorRT keeps the first logger that it is given."""
    return Library()
