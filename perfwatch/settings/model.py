"""How one model is built and measured."""

from typing import Literal

from msgspec import Struct

from perfwatch.settings.rules import Rules, Scope

Backend = Literal["tensorrt", "trtexec", "onnxruntime"]


class ModelSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A `[models.NAME]` table. Paths are relative to the settings file."""

    onnx: str | None = None
    backend: Backend = "tensorrt"
    shapes: dict[str, str] | list[dict[str, str]] = {}  # a list measures several, a series each

    rules: Rules = Rules()
    max_latency_ms: float | None = None
    gpus: list[str] | None = None  # each must have a run; overrides the top-level list
    on: dict[str, Scope] = {}  # by GPU name
