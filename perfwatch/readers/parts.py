"""What one file contributes to a measurement."""

from typing import Any

from msgspec import Struct

from perfwatch.engine.measurement import Build, Device, Profile, Timing
from perfwatch.engine.model_graph import Dims


class Parts(Struct, frozen=True, kw_only=True):
    layer_info: str | None = None
    profile: Profile | None = None
    timing: Timing | None = None
    device: Device | None = None
    build: Build | None = None
    outputs: dict[str, Any] = {}  # whole tensors; None for one whose values trtexec left out
    outputs_failure: str | None = None
    fed: str | None = None  # where a log says that the inputs' values came from
    sizes: dict[str, Any] = {}  # fields of `Build`, which a log that only loads the engine has too
    optimization_profile: int | None = None
    inputs: dict[str, Dims] = {}  # all of them, as bound for inference
    requested_shapes: dict[str, Dims] = {}  # from --shapes, which may name only some inputs
    tools: dict[str, str] = {}
    mode: dict[str, str] = {}
    readings: dict[str, str | int | float] = {}
    missing_percent: float = 0  # of the profile's time, in rows that the file has lost
    engine_name: str | None = None  # the file that a log's run saved or loaded
