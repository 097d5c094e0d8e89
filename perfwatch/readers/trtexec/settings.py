"""The labelled values that trtexec prints before it runs. Logs hold them, and so do TREx's metadata files."""

import re
from collections.abc import Mapping

from perfwatch.engine.measurement import MODE_DEFAULTS, Build, Device
from perfwatch.readers.devices import device_name
from perfwatch.runs.run import digest

_MODES = {"CUDA Graph": "cuda_graph", "Spin-wait": "spin_wait", "Data transfers": "data_transfers"}
_COUNTS = {
    "Streams": "inference_streams",  # up to 8.5
    "Inference Streams": "inference_streams",
    "Idle time": "idle_time_ms",
    "Batch": "implicit_batch",  # a word where the batch is explicit
}
_SWITCH = {"Enabled": "on", "Disabled": "off"}
# TREx strips the units from some values, so both sources are brought to one spelling.
_NUMERIC_PROPERTIES = {
    "Compute Capability": "{:.1f}",
    "SMs": "{:.0f}",
    "Device Global Memory": "{:.0f} MiB",
    "Shared Memory per SM": "{:.0f} KiB",
    "Memory Bus Width": "{:.0f} bits",
    "Compute Clock Rate": "{:g} GHz",
    "Memory Clock Rate": "{:g} GHz",
}
# Paths, and switches that do not shape the engine.
_NOT_BUILD_OPTIONS = re.compile(
    r"save ?engine|load ?engine|.*(?:file|path|dir)|build only|skip inference", re.IGNORECASE
)


def first_number(value: object) -> float | None:
    found = re.match(r"\s*(\d{1,18}(?:\.\d+)?)", str(value))
    return float(found[1]) if found else None


def device_of(values: Mapping[str, object], dla_core: int | None = None) -> Device | None:
    name = values.get("Selected Device")
    if not isinstance(name, str) or not name.strip():
        return None
    numbers = {
        label: number
        for label in _NUMERIC_PROPERTIES
        if (number := first_number(values.get(label, values.get(f"Application {label}")))) is not None
    }
    sms = int(numbers["SMs"]) if "SMs" in numbers else None
    return Device(
        name=device_name(name, sms, numbers.get("Memory Clock Rate"), dla_core),
        properties={
            label: int(number) if label == "SMs" else _NUMERIC_PROPERTIES[label].format(number)
            for label, number in numbers.items()
        },
    )


def mode_of(values: Mapping[str, object]) -> dict[str, str]:
    mode = {
        key: _SWITCH[str(values[label])] for label, key in _MODES.items() if str(values.get(label)) in _SWITCH
    }
    numbers = {key: first_number(values[label]) for label, key in _COUNTS.items() if label in values}
    told = {key: f"{number:.10g}" for key, number in numbers.items() if number}
    return mode | {key: value for key, value in told.items() if value != MODE_DEFAULTS[key]}


def build_of(values: Mapping[str, object]) -> Build | None:
    if values.get("Load engine"):  # the options printed beside a loaded engine are defaults, not its own
        return None
    options = {
        label: str(value)
        for label, value in values.items()
        if value and not _NOT_BUILD_OPTIONS.fullmatch(label)
    }
    if options.get("Calibration", "Dynamic") != "Dynamic":
        options["Calibration"] = "from a cache"
    return Build(options=options, options_hash=digest(options)) if options else None


def shape_setting(text: object) -> dict[str, tuple[int, ...]]:
    """`input=1x3x224x224`"""
    found = re.fullmatch(r"(.+)=(\d{1,18}(?:x\d{1,18}){0,63})", str(text).strip())
    return {found[1]: tuple(map(int, found[2].split("x")))} if found else {}
