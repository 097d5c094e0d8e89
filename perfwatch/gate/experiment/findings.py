"""What `try` found. `Experiment`, encoded as JSON, is what it prints."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from perfwatch.gate.verdict import Cause
from perfwatch.runs.label import Label

Varied = dict[str, Any]  # the settings that differ, typed as in perfwatch.toml
Accuracy = Literal["pass", "fail"]


class Variant(Struct, frozen=True, kw_only=True):
    """One engine, held against the model as it stands."""

    settings: Varied
    status: Literal["measured", "failed"]
    ratio: float | None = None  # its time over the first variant's
    ratio_low: float | None = None
    ratio_high: float | None = None
    latency_ms: float | None = None  # the first variant's, times the ratio
    accuracy: Accuracy | None = None
    output_error: float | None = None  # against the `reference`, else the first variant's outputs
    error_limit: float | None = None
    score: float | None = None
    device_memory_bytes: int | None = None
    engine_bytes: int | None = None
    build_s: float | None = None
    cause: Cause | None = None  # the main one, where the times differ
    root_cause: str | None = None
    reason: str | None = None  # why it failed, or cannot be advised however quick it is

    @property
    def is_quicker(self) -> bool:
        return (self.ratio_high or 1) < 1

    @property
    def is_slower(self) -> bool:
        return (self.ratio_low or 1) > 1

    @property
    def is_advisable(self) -> bool:
        return self.is_quicker and not self.reason


class Adoption(Struct, frozen=True, kw_only=True):
    """How to make a variant the model."""

    toml: str
    commands: tuple[str, ...] = ()  # the same build with trtexec, after AutoCast where that is needed
    caller: tuple[str, ...] = ()  # what the program that runs the engine must change


class OtherTactics(Struct, frozen=True, kw_only=True):
    """A layer of the quickest build that other builds run in another way."""

    layer: str
    cause: Cause
    builds: tuple[int, ...]  # counted from 1
    delta_ms: float | None  # the most that one of them lost
    detail: str | None


class Builds(Struct, frozen=True, kw_only=True):
    """Fresh builds of the model as it stands."""

    variants: tuple[Variant, ...]
    quickest: int | None = None  # counted from 1
    spread: float | None = None  # the slowest one's time over the quickest's, less 1
    is_clear: bool = False  # the spread is more than the uncertainty
    other_tactics: tuple[OtherTactics, ...] = ()
    timing_cache: str | None = None  # where the quickest's was saved, as the setting names it


class Findings(Struct, frozen=True, kw_only=True):
    """For one series."""

    model: str
    gpu: str | None = None
    backend: str | None = None
    backend_name: str | None = None
    shapes: str | None = None
    dimensions: str | None = None
    best: Varied | None = None
    variants: tuple[Variant, ...]  # the first is the model as it stands
    adoption: Adoption | None = None  # of the best
    builds: Builds | None = None
    untried: tuple[Varied, ...] = ()  # for want of time
    notes: tuple[str, ...] = ()

    @property
    def label(self) -> Label:
        return Label(self.model, self.gpu, self.backend, self.shapes, self.dimensions)

    @property
    def advised(self) -> Variant | None:
        return next(
            (variant for variant in self.variants if self.best and variant.settings == self.best), None
        )


class Experiment(Struct, frozen=True, kw_only=True):
    results: tuple[Findings, ...]


def spelled(settings: Mapping[str, Any]) -> str:
    """As `--vary` takes each: `precision=fp16 optimization_level=5`."""
    return " ".join(f"{key}={_spelled(value)}" for key, value in settings.items())


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        items = ",".join(map(_spelled, value))
        return items if len(value) == 1 else f"[{items}]"
    if isinstance(value, dict):
        return ",".join(f"{name}:{item}" for name, item in value.items())
    return str(value).lower() if isinstance(value, bool) else str(value)
