"""A run's setup: all that decides its time, but for the state of the machine."""

from collections.abc import Mapping

from perfwatch.engine.measurement import MODE_DEFAULTS, Measurement
from perfwatch.runs.run import digest

# The parts that are no tool's version and no timing mode.
MODEL = "model"
BUILD_OPTIONS = "build options"
PLUGINS = "plugins"
PLUGIN_LIBRARIES = "plugin libraries"
TRTEXEC = "trtexec command"
COMMITS_TOOLS = (PLUGINS, PLUGIN_LIBRARIES, TRTEXEC)
MACHINES_TOOLS = ("TensorRT", "onnxruntime", "CUDA", "driver")

SetupParts = Mapping[
    str, str | None
]  # by name. What is missing was not recorded, and None is known to be absent


def with_idle_time(mode: Mapping[str, str]) -> dict[str, str]:
    """A mode of TensorRT's that names no pause between inferences had none."""
    return {**({"idle_time_ms": MODE_DEFAULTS["idle_time_ms"]} if "spin_wait" in mode else {}), **mode}


def environment_of(
    tools: Mapping[str, str], mode: Mapping[str, str], engine_hash: str | None
) -> dict[str, str | None]:
    """What an engine ran with. perfwatch's own runs, which have a hash, list plugins only if they had any."""
    environment: dict[str, str | None] = {PLUGINS: None} if engine_hash else {}
    environment |= {**tools, **with_idle_time(mode)}
    environment.pop("input_data", None)  # both sides of a pair get today's
    return environment


def setup_of(measured: Measurement) -> dict[str, str | None]:
    build = measured.build
    return {
        MODEL: build.graph_hash or build.engine_hash,
        BUILD_OPTIONS: build.options_hash,
        "optimisation profile": str(measured.optimization_profile),
        **environment_of(measured.tools, measured.mode, build.engine_hash),
    }


def fingerprint_of(measured: Measurement) -> str | None:
    """The setup's hash. None for ingested files, which never tell all of it."""
    return digest(setup_of(measured)) if measured.build.engine_hash else None


def differing_parts(old: SetupParts, new: SetupParts) -> list[str]:
    """What either side did not record is no difference."""
    return [part for part, now in new.items() if old.get(part, now) != now]
