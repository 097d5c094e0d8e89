"""trtexec's --exportProfile and --exportTimes files. Errors are ValueErrors."""

import contextlib
import math
import re
from typing import TypeVar

import msgspec

from perfwatch.engine.layer_info import MAX_LAYERS
from perfwatch.engine.measurement import Profile, Timing
from perfwatch.readers import json_text
from perfwatch.readers.parts import Parts

T = TypeVar("T")
MAX_MS = 1e12  # far above any real time, and low enough that sums of times stay finite
_ROW_START = '\n, { "name" : "'
_NAME_START = re.compile(r'(\{\s*"name"\s*:\s*")')
_NAME_AND_REST = re.compile(r'(.*)("\s*,\s*"timeMs"\s*:.*)', re.DOTALL)


class ProfileRow(msgspec.Struct, gc=False, rename="camel"):
    """A row as exported. The first has `count` alone."""

    name: str | None = None
    time_ms: float | None = None  # the sum over all iterations
    average_ms: float | None = None
    median_ms: float | None = None
    percentage: float | None = None
    count: int | None = None


class Inference(msgspec.Struct, gc=False, rename="camel"):
    compute_ms: float
    latency_ms: float | None = None  # with the copies
    start_compute_ms: float | None = None


def parse_profile_rows(text: str) -> list[ProfileRow]:
    json_text.check_limits(text)
    # trtexec does not escape names, so in its own layout a backslash is only a backslash.
    if _ROW_START in text and "\\" in text:
        return _decoded(_with_escaped_names(text), list[ProfileRow], "profile")
    try:
        return msgspec.json.decode(text, type=list[ProfileRow])
    except msgspec.DecodeError:
        with contextlib.suppress(ValueError):  # another writer may have escaped the names, and kept a nan
            return _decoded(text, list[ProfileRow], "profile")
        return _decoded(_with_escaped_names(text), list[ProfileRow], "profile")


def parse_profile(text: str) -> Parts:
    rows = parse_profile_rows(text)
    header = next((at for at, row in enumerate(rows) if row.name is None and row.average_ms is None), None)
    iterations = None if header is None else rows.pop(header).count
    if not rows:
        raise ValueError(
            "the profile has no rows: trtexec needs --separateProfileRun to profile a CUDA graph"
        )
    if len(rows) > MAX_LAYERS:
        raise ValueError(f"it has {len(rows):,} layers, over the limit of {MAX_LAYERS:,}")
    names, means = [], []
    for number, row in enumerate(rows, 1):
        if row.name is None or row.average_ms is None or not 0 <= row.average_ms < MAX_MS:
            raise ValueError(f"row {number} of the profile has no name, or no `averageMs` that is a time")
        names.append(row.name)
        means.append(row.average_ms)
    medians = tuple(row.median_ms for row in rows if row.median_ms is not None)
    profile = Profile(
        names=tuple(names),
        mean_ms=tuple(means),
        median_ms=medians if len(medians) == len(rows) else None,
        iterations=iterations if iterations and 0 < iterations < 2**63 else None,
    )
    shares = [(row.time_ms, row.percentage) for row in rows]
    return Parts(profile=profile, missing_percent=missing_percent(shares))


def parse_inferences(text: str) -> list[Inference]:
    json_text.check_limits(text)
    return _decoded(text, list[Inference], "times")


def parse_times(text: str) -> Timing:
    inferences = parse_inferences(text)
    samples = [inference.compute_ms for inference in inferences]
    host_ms = [inference.latency_ms for inference in inferences if inference.latency_ms is not None]
    if (longest := max(samples + host_ms, default=0)) >= MAX_MS:
        raise ValueError(f"{longest} ms cannot be an inference's time")
    has_copies = len(host_ms) == len(samples) and host_ms != samples
    return Timing.from_samples(samples, host_ms=host_ms if has_copies else ())


def _decoded(text: str, record_type: type[T], what: str) -> T:
    try:
        try:
            return msgspec.json.decode(text, type=record_type)
        except msgspec.DecodeError:
            return msgspec.convert(json_text.decode(text), record_type)
    except msgspec.ValidationError as error:
        raise ValueError(f"a value in the {what} is missing or not a number ({error})") from error


def _with_escaped_names(text: str) -> str:
    parts = re.split(f"({re.escape(_ROW_START)})", text) if _ROW_START in text else _NAME_START.split(text)
    for at in range(2, len(parts), 2):
        if row := _NAME_AND_REST.match(parts[at]):
            parts[at] = msgspec.json.encode(row[1]).decode()[1:-1] + row[2]
    return "".join(parts)


def missing_percent(rows: list[tuple[float | None, float | None]]) -> float:
    """Of times and percentages. 0 unless those are the writer's own: each in proportion to its time."""
    percent = sum(share or 0 for _, share in rows)
    time_ms = sum(ms or 0 for ms, _ in rows)
    # Equal rows are in proportion to any placeholder.
    if not (0 < percent < 100 and 0 < time_ms < math.inf) or len({share for _, share in rows}) < 2:
        return 0
    is_genuine = all(abs((ms or 0) / time_ms * percent - (share or 0)) < 0.01 for ms, share in rows)
    return 100 - percent if is_genuine else 0
