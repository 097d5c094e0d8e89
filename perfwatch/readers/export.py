"""trtexec's files, in any subset, to one engine."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from perfwatch.engine.derive import Engine, derive
from perfwatch.engine.layer_info import parse_layer_info
from perfwatch.engine.measurement import Build, Device, Measurement, Profile, Timing
from perfwatch.engine.network import measured_network
from perfwatch.errors import InputError
from perfwatch.textfile import read_text


def read_export(
    paths: Sequence[Path], onnx: Path | None = None, shapes: Mapping[str, tuple[int, ...]] | None = None
) -> Engine:
    """Read files or folders. Raises InputError."""
    found: dict[str, Any] = {}
    for path in (file for path in paths for file in (sorted(path.iterdir()) if path.is_dir() else [path])):
        try:
            text = read_text(path)
            if not text.lstrip().startswith(("{", "[")) or text[1:2].isdigit():
                continue
            data = json.loads(text)
            if "Layers" in data:
                found["layer_info"] = text.strip()
                inputs = measured_network(parse_layer_info(found["layer_info"])).inputs
                found["inputs"] = {name: dims for name, dims in inputs.items() if dims and -1 not in dims}
            elif "build_options" in data:
                found["build"] = Build(options=data["build_options"])
            elif "device_information" in data:
                device, options = data["device_information"], data["inference_options"]
                found["device"] = Device(name=device.pop("Selected Device"), properties=device)
                labels = {
                    "cuda_graph": "CUDA Graph",
                    "spin_wait": "Spin-wait",
                    "data_transfers": "Data transfers",
                }
                found["mode"] = {
                    key: "on" if options[label] == "Enabled" else "off" for key, label in labels.items()
                }
            elif "CUDA_VERSION" in data[0]:
                found["tools"] = {"CUDA": ".".join(map(str, data[0]["CUDA_VERSION"][:2]))}
            elif "count" in data[0]:
                columns = (tuple(row[key] for row in data[1:]) for key in ("name", "averageMs", "medianMs"))
                found["profile"] = Profile(
                    names=next(columns),
                    mean_ms=next(columns),
                    median_ms=next(columns),
                    iterations=data[0]["count"],
                )
            else:
                found["timing"] = Timing.from_samples([row["computeMs"] for row in data])
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{path}: is cut off or not an export ({error}). Export it again.") from error
    try:
        if not found:
            raise ValueError("no export is there")
        return derive(Measurement(**found))
    except ValueError as error:
        raise InputError(f"{', '.join(map(str, paths))}: {error}. Export the files again.") from error
