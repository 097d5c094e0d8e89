"""The device, builder and timing figures that stand beside an engine."""

import warnings
from pathlib import Path
from typing import Any

from perfwatch.engine.measurement import Measurement
from perfwatch.errors import InputError
from perfwatch.readers.trtexec.trex_metadata import metadata_sections
from perfwatch.textfile import read_text

MetadataSection = dict[str, Any]


def read_metadata(
    measurement: Measurement, files: list[Path]
) -> tuple[MetadataSection, MetadataSection, MetadataSection]:
    """The device's, the builder's and the timing's: what TREx's files hold, else what the export tells."""
    sections: dict[str, Any] = {}
    for file in files:
        sections |= _sections(file)
    device = measurement.device
    named = {"Selected Device": device.name} if device.name else {}
    return (
        sections.get("device_information") or named | device.properties,
        sections.get("model_options", {}) | sections.get("build_options", {})
        or dict(measurement.build.options),
        sections.get("performance_summary") or _performance(measurement),
    )


def _sections(file: Path) -> dict[str, MetadataSection]:
    if not file.exists():  # no error, since TREx's own API example names a file that is not there
        warnings.warn(f"{file}: no such file, so its figures are missing. Check the path.", stacklevel=4)
        return {}
    advice = "Give a metadata file that TREx wrote, or leave it out."
    try:
        return metadata_sections(read_text(file))
    except ValueError as error:
        raise InputError(f"{file}: {error}. {advice}") from error


def _performance(measurement: Measurement) -> MetadataSection:
    if (timing := measurement.timing) is None:
        return {}
    throughput = {"Throughput": timing.throughput_qps} if timing.throughput_qps else {}
    spread = [timing.min_ms, timing.max_ms, timing.mean_ms, timing.median_ms, timing.p99_ms]
    return {**throughput, "GPU Compute Time": spread}
