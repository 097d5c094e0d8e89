"""The config of DeepStream's nvinfer, as a key file or as YAML."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, ValidationError, convert

from perfwatch.errors import InputError
from perfwatch.readers.wrappers.deployed import MAX_CONFIG_BYTES, Deployed, PinnedLayer
from perfwatch.textfile import read_text

SUFFIXES = (".txt", ".yml", ".yaml", ".ini", ".cfg", ".conf")
_GROUP = re.compile(r"\s*\[(.*)\]\s*|([\w-]+):\s*")
_SETTING = re.compile(r"\s*([\w-]+)\s*[=:](.*)")
_PRECISIONS = {0: [], 1: ["int8"], 2: ["fp16"], 3: ["fp16", "int8"]}
_LAYER = re.compile(r"(.+):(fp32|fp16|int8):(gpu|dla)")
# With these nvinfer builds an engine that we cannot. Some have a setting that says the same.
_UNFOLLOWED = {
    "output-io-formats": "output_formats",
    "input-dims": "shapes",
    "uff-input-dims": "shapes",
    "engine-create-func-name": None,
    "dynamic-properties": None,
    "force-implicit-batch-dim": None,
    "model-file": None,
    "uff-file": None,
    "tlt-encoded-model": None,
}


class _Properties(Struct, rename="kebab"):
    model_engine_file: str | None = None
    onnx_file: str | None = None
    batch_size: Annotated[int, Meta(gt=0, lt=2**31)] = 1
    infer_dims: Annotated[str, Meta(pattern=r"^\d{1,9}( *; *\d{1,9}){2}( *; *\d)? *;?$")] | None = None
    network_input_order: Literal[0, 1, 2] = 0  # 1 is NHWC
    network_mode: Literal[0, 1, 2, 3] = 0
    int8_calib_file: str | None = None
    custom_lib_path: str | None = None
    layer_device_precision: str = ""
    strongly_typed: bool = False
    enable_dla: bool = False
    use_dla_core: Annotated[int, Meta(ge=0, le=255)] = 0
    workspace_size: Annotated[int, Meta(gt=0, le=2**30)] | None = None


def named_files(path: Path) -> list[Path]:
    """The engine and the model, whether they exist or not. None where it is no such config."""
    try:
        values = _property_group(path)
    except InputError:
        return []
    return [_beside(path, values[key]) for key in ("model-engine-file", "onnx-file") if key in values]


def read_config(path: Path) -> Deployed:
    """As nvinfer does: its engine if that is there, else one built from its model."""
    values = _property_group(path)
    try:
        given = convert(values, _Properties, strict=False)
    except ValidationError as error:
        raise InputError(f"{path}: {error}. Correct that line.") from error
    named = [name for name in (given.model_engine_file, given.onnx_file) if name]
    if not named:
        raise InputError(
            f"{path}: is cut off, or no nvinfer config: it has no `model-engine-file` or `onnx-file` under "
            "[property]. Name the config that your pipeline gives to nvinfer."
        )
    engine, onnx, calibration, library = (
        file if name and os.path.isfile(file := _beside(path, name)) else None
        for name in (given.model_engine_file, given.onnx_file, given.int8_calib_file, given.custom_lib_path)
    )
    if not (engine or onnx):
        raise InputError(
            f"{path}: there is no {' and no '.join(named)}. "
            "Check the paths, or set `prepare` to a command that makes one."
        )
    dims = [int(size) for size in re.findall(r"\d+", given.infer_dims or "")[:3]]
    if given.network_input_order == 1:
        dims = dims[1:] + dims[:1]
    settings: dict[str, Any] = {"plugins": [str(library)]} if library else {}
    settings |= {"dla_core": given.use_dla_core} if given.enable_dla else {}
    found = Deployed(engine, onnx=onnx, leading_dims=(given.batch_size, *dims), settings=settings)
    if engine:
        return found._replace(note=f"DeepStream would load {engine.name}")
    precision = _precision(given, is_calibrated=calibration is not None)
    built = {
        "precision": precision,
        "strongly_typed": given.strongly_typed,
        "workspace_mib": given.workspace_size,
    }
    return found._replace(
        settings=settings | built,
        min_batch=given.batch_size if given.enable_dla else 1,
        calibration=calibration if "int8" in precision else None,
        pinned_layers=_pinned_layers(path, given.layer_device_precision),
        unfollowed={
            key: setting for key, setting in _UNFOLLOWED.items() if values.get(key, "0") not in ("0", "false")
        },
        note=f"DeepStream would build from {given.onnx_file}",
    )


def _precision(given: _Properties, is_calibrated: bool) -> list[str]:
    """As `configCommonOptions` in nvdsinfer_model_builder.cpp, which falls back to FP16."""
    if given.strongly_typed:
        return []
    asked = _PRECISIONS[given.network_mode]
    lacks_scales = "int8" in asked and not is_calibrated
    is_fp32_on_dla = given.enable_dla and not asked
    return ["fp16"] if lacks_scales or is_fp32_on_dla else asked


def _pinned_layers(path: Path, written: str) -> dict[str, PinnedLayer]:
    layers = {}
    for entry in filter(None, map(str.strip, written.split(";"))):
        if not (found := _LAYER.fullmatch(entry)):
            raise InputError(
                f"{path}: `layer-device-precision` has {entry[:200]!r}. "
                "Write each entry as LAYER:PRECISION:DEVICE, such as Div_2:fp32:gpu."
            )
        layers[found[1]] = PinnedLayer(precision=found[2], device=found[3])
    return layers


def _beside(config: Path, name: str) -> Path:
    """DeepStream's own samples reach out of their folder with `..`, so that is allowed."""
    return config.parent / name


def _property_group(path: Path) -> dict[str, str]:
    values, group = {}, None
    for line in read_text(path, MAX_CONFIG_BYTES).split("\n"):
        line = re.split(r"(?:^|\s)#", line, maxsplit=1)[0]
        if title := _GROUP.fullmatch(line):
            group = title[1] or title[2]
        elif group == "property" and (setting := _SETTING.fullmatch(line)):
            values[setting[1]] = setting[2].strip().strip("\"'")
    return {key: value for key, value in values.items() if value and "\0" not in value}
