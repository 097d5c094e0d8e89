"""Triton's model folders: `config.pbtxt`, and a numbered folder for each version."""

import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, ValidationError, convert

from perfwatch.errors import InputError
from perfwatch.readers.wrappers.deployed import MAX_CONFIG_BYTES, Capability, Deployed, inside
from perfwatch.readers.wrappers.pbtxt import parse_pbtxt
from perfwatch.textfile import read_text

CONFIG = "config.pbtxt"
_PLAN = "model.plan"
_VERSION = re.compile("0|[1-9][0-9]*")  # Triton passes over any other name
_Dim = Annotated[int, Meta(ge=-1, lt=2**31)]
_Count = Annotated[int, Meta(ge=0, lt=2**31)]


class _Reshape(Struct):
    shape: list[_Dim] = []


class _Input(Struct):
    name: tuple[str]
    dims: list[_Dim] = []
    reshape: list[_Reshape] = []
    is_shape_tensor: tuple[bool] = (False,)


class _Specific(Struct):
    versions: list[_Count] = []


class _VersionPolicy(Struct):
    specific: list[_Specific] = []


class _MapEntry(Struct):
    key: tuple[str]
    value: tuple[str]


class _InstanceGroup(Struct):
    profile: list[_Count] = []


class _Config(Struct):
    """The fields that matter here. A field that may stand only once is a tuple of one."""

    platform: tuple[str] = ("",)
    backend: tuple[str] = ("",)
    max_batch_size: tuple[_Count] = (0,)
    input: list[_Input] = []
    version_policy: list[_VersionPolicy] = []
    default_model_filename: tuple[str] = ("",)
    cc_model_filenames: list[_MapEntry] = []
    instance_group: list[_InstanceGroup] = []


def is_model(folder: Path) -> bool:
    """A plan needs no config: Triton completes it."""
    return (folder / CONFIG).is_file() or any((version / _PLAN).is_file() for version in _versions(folder))


def models_in(repository: Path) -> list[Path]:
    folders = (path for path in sorted(repository.iterdir()) if not path.name.startswith("."))
    return [folder for folder in folders if is_model(folder)]


def is_for_tensorrt(folder: Path) -> bool:
    """A config that cannot be read may be, and must be heard of."""
    try:
        return _other_backend(folder, _config(folder)) is None
    except InputError:
        return True


def read_model(folder: Path, capability: Capability) -> Deployed:
    config = _config(folder)
    if other := _other_backend(folder, config):
        raise InputError(
            f"{folder}: Triton serves it with {other}, not from a TensorRT plan. "
            "Name a model that has one, or an ONNX file to build from."
        )
    version = _served_version(folder, config)
    names = {entry.key[0]: entry.value[0] for entry in config.cc_model_filenames}
    name = (names and names.get(capability())) or config.default_model_filename[0] or _PLAN
    profiles = [index for group in config.instance_group for index in group.profile]
    [batch] = config.max_batch_size
    # A chosen profile need not reach `max_batch_size`.
    leading = (-1 if profiles else batch,) if batch else ()
    shapes = {
        tensor.name[0]: (*leading, *(tensor.reshape[0].shape if tensor.reshape else tensor.dims))
        for tensor in config.input
        if not tensor.is_shape_tensor[0]
    }
    return Deployed(
        inside(version, name, folder / CONFIG),
        shapes={name: dims for name, dims in shapes.items() if dims},
        optimization_profile=profiles[0] if profiles else 0,
        note=f"Triton serves version {version.name}",
    )


def _config(folder: Path) -> _Config:
    path = folder / CONFIG
    if not path.exists():
        return _Config()
    try:
        return convert(parse_pbtxt(read_text(path, MAX_CONFIG_BYTES)), _Config, strict=False)
    except (ValueError, ValidationError) as error:
        raise InputError(f"{path}: is no config that Triton reads: {error}. Correct it.") from error


def _other_backend(folder: Path, config: _Config) -> str | None:
    if named := config.platform[0] or config.backend[0]:
        return None if named in ("tensorrt_plan", "tensorrt") else named[:60]
    # Triton then goes by the file's name.
    files = [file.name for version in _versions(folder) for file in version.glob("model.*")]
    return None if not files or _PLAN in files else f"the backend for {files[-1]}"


def _versions(folder: Path) -> list[Path]:
    numbered = (path for path in folder.glob("*") if _VERSION.fullmatch(path.name) and path.is_dir())
    return sorted(numbered, key=lambda path: int(path.name))


def _served_version(folder: Path, config: _Config) -> Path:
    """A request that names no version gets the highest that is loaded."""
    versions = _versions(folder)
    wanted = [
        number
        for policy in config.version_policy
        for specific in policy.specific
        for number in specific.versions
    ]
    served = [version for version in versions if not wanted or int(version.name) in wanted]
    if not served:
        which = f"version {' or '.join(map(str, wanted[:5]))} of `version_policy`" if wanted else "a version"
        raise InputError(
            f"{folder}: has no folder for {which}, such as {max(wanted, default=1)}/{_PLAN}. "
            "Add it, or set `prepare` to a command that makes it."
        )
    return served[-1]
