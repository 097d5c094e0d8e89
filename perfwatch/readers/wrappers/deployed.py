"""What a wrapper says of its engine."""

from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from perfwatch.errors import InputError

MAX_CONFIG_BYTES = 2**20
ENGINE_SUFFIXES = (".engine", ".plan", ".trt")
Capability = Callable[[], str]  # the GPU's compute capability, as `8.6`; asked only where it decides


class Span(NamedTuple):
    """A part of a file, in bytes."""

    start: int
    size: int


class PinnedLayer(NamedTuple):
    precision: str
    device: str


class Deployed(NamedTuple):
    plan: Path | None  # None where the engine is still to be built from `onnx`
    span: Span | None = None
    onnx: Path | None = None
    shapes: dict[str, tuple[int, ...]] = {}  # -1 where the wrapper leaves a size open
    leading_dims: tuple[int, ...] = ()  # of the first input, whose name it does not give
    optimization_profile: int = 0
    settings: dict[str, Any] = {}  # a model's, by their names in perfwatch.toml
    min_batch: int | None = None  # of the profile that it builds with
    calibration: Path | None = None
    pinned_layers: dict[str, PinnedLayer] = {}
    unfollowed: dict[
        str, str | None
    ] = {}  # keys that change the engine, each with the setting that replaces it
    note: str | None = None


def inside(folder: Path, written: str, source: Path) -> Path:
    """A path that `source` gives, and that its own tool would look for only in `folder`."""
    windows = PureWindowsPath(written)  # which knows both separators
    if not written or "\0" in written or windows.anchor or ".." in windows.parts:
        raise InputError(
            f"{source}: the engine's path {written[:200]!r} is not inside its folder. "
            "Put the engine there, and name it by a relative path without `..`."
        )
    return folder.joinpath(*windows.parts)
