"""The performance gate for TensorRT. Only the names below and `perfwatch.trex` are public."""

from typing import TYPE_CHECKING

from perfwatch.errors import InputError, PerfwatchError, UnavailableError

__version__ = "0.3.0"
__all__ = [
    "InputError",
    "PerfwatchError",
    "UnavailableError",
    "benchmark",
    "compare",
    "compare_exports",
    "layers_frame",
    "load_export",
    "load_run",
    "run",
    "runs_frame",
    "stage",
]

if TYPE_CHECKING:
    from perfwatch.library import (
        compare,
        compare_exports,
        layers_frame,
        load_export,
        load_run,
        run,
        runs_frame,
    )
    from perfwatch.program.serving import benchmark
    from perfwatch.program.stages import stage
else:
    # On first use, since every command imports this module.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'perfwatch' has no attribute {name!r}")
        from importlib import import_module

        home = {"benchmark": "program.serving", "stage": "program.stages"}.get(name, "library")
        globals()[name] = getattr(import_module(f"perfwatch.{home}"), name)
        return globals()[name]
