"""Format 2 kept a sketch of each output, from which values could be read. Only its figures are carried on."""

import base64
import math
import struct
from typing import Any

from perfwatch.engine.outputs import (
    Difference,
    Differences,
    Figures,
    Outputs,
    are_alike,
    are_made_up,
    counterparts,
    hides_values,
)
from perfwatch.metrics import MOST_DIFFERENCES

Json = dict[str, Any]
_BUCKETS = 1024


def figures_for_sketches(old: Json) -> Outputs:
    is_made_up = are_made_up(old.get("inputs"))
    return Outputs(
        figures={name: _figures(sketch, is_made_up) for name, sketch in old.get("sketches", {}).items()},
        failure=old.get("failure"),
        inputs=old.get("inputs"),
        weights_hash=old.get("weights_hash"),
        reference=_against_reference(old),
    )


def _peak(sketch: Json) -> float:
    return float(max(abs(sketch.get("low", 0)), abs(sketch.get("high", 0))))


def _figures(sketch: Json, is_made_up: bool) -> Figures:
    count, nan_count, inf_count = (
        math.prod(sketch["shape"]),
        sketch.get("nan_count", 0),
        sketch.get("inf_count", 0),
    )
    finite, norm = count - nan_count - inf_count, sketch.get("norm", 0)
    is_flat = sketch.get("low", 0) == sketch.get("high", 0)
    may_tell = finite and (is_made_up or not _peak(sketch) or hides_values(finite, norm, is_flat))
    return Figures(
        shape=tuple(sketch["shape"]),
        dtype=sketch.get("dtype"),
        count=count,
        rms=_peak(sketch) * norm / math.sqrt(finite) if may_tell else None,
        is_constant=is_flat and 1 < count == finite,
        nan_count=nan_count,
        inf_count=inf_count,
        broken_samples=int(count > 0 and not finite),
        is_whole="tally" in sketch,
    )


def _against_reference(old: Json) -> Differences | None:
    if failure := old.get("reference_failure"):
        return Differences(failure=failure)
    if not (expected := old.get("reference")):
        return None
    found = old["sketches"]
    names = counterparts(
        *({name: tuple(own["shape"]) for name, own in side.items()} for side in (expected, found))
    )
    errors = {new: _error(expected[name], found[new]) for name, new in names.items()}
    largest = sorted(errors, key=lambda name: -errors[name])[:MOST_DIFFERENCES]
    return Differences(
        by_output={
            name: Difference(errors[name], "labels" if "tally" in found[name] else "values")
            for name in largest
        },
        lost=tuple(name for name in expected if name not in names),
    )


def _buckets(written: str) -> tuple[float, ...]:
    packed = base64.b64decode(written)
    return struct.unpack(f"<{len(packed) // 4}f", packed[: len(packed) // 4 * 4])


def _error(base: Json, head: Json) -> float:
    """As format 2 gave it: relative L2, or for integers the share that differs."""
    if not are_alike(base["shape"], head["shape"]):
        return 1.0
    if base.get("tally") and head.get("tally"):
        gaps = [old - new for old, new in zip(_buckets(base["tally"]), _buckets(head["tally"]), strict=True)]
        size: int = math.prod(base["shape"])
        return min((sum(map(bool, gaps)) if size <= _BUCKETS else math.hypot(*gaps) ** 2 / 2) / size, 1.0)
    if not (base.get("norm") and head.get("norm")):
        return float(base.get("norm", 0) != head.get("norm", 0))
    if not ("projection" in base and "projection" in head):
        return 1.0
    old, new = (
        [total * _peak(side) / _peak(base) for total in _buckets(side["projection"])] for side in (base, head)
    )
    return float(min(math.dist(old, new) / base["norm"], 1e30))
