"""What Torch-TensorRT's `enable_profiling` writes: a trace and a layer info for each engine of a model."""

import re
from collections import Counter
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from perfwatch.engine.layer_info import MAX_LAYERS, parse_layer_info
from perfwatch.engine.measurement import Profile
from perfwatch.engine.profile_rows import comparable
from perfwatch.readers import json_text
from perfwatch.readers.parts import Parts
from perfwatch.readers.trtexec.timings import MAX_MS, missing_percent

# In its default format or in `trex`, whose rows, unlike trtexec's, have a line for each key.
TRACE = re.compile(
    r'"pid"\s*:\s*"[^"\n]* Engine Execution"'
    r'|\A\s*\[\s*\{\s*\n\s*"name": .*\n\s*"timeMs": .*\n\s*"averageMs": .*\n\s*"percentage"'
)
ENGINE_FILE = re.compile(r"(.+)_(?:layer_information\.json|engine_exe(?:cut|ctu)ion_profile\.trace)(?:\.gz)?")
_NAME = re.compile(r'^( {4}"name": )"(.*)",\s*$', re.MULTILINE)
_LAST_COMMA = re.compile(r",(?=[ \t]*\n\s*\})")


class _TraceEvent(msgspec.Struct, gc=False, rename="camel"):
    """Each time is the sum over all inferences."""

    name: str
    dur: float | None = None  # microseconds
    time_ms: float | None = None
    average_ms: float | None = None
    percentage: float | None = None


def parse_trace(text: str) -> Parts:
    """Raises ValueError."""
    json_text.check_limits(text)
    # The writer escapes no name, and ends a `trex` row with a comma.
    text = _NAME.sub(lambda line: f"{line[1]}{msgspec.json.encode(line[2]).decode()},", text)
    try:
        events = msgspec.convert(json_text.decode(_LAST_COMMA.sub("", text)), list[_TraceEvent])
    except msgspec.ValidationError as error:
        raise ValueError(f"a value in the trace is missing or not a number ({error})") from error
    if len(events) > MAX_LAYERS:
        raise ValueError(f"it has {len(events):,} layers, over the limit of {MAX_LAYERS:,}")
    sums_ms = []
    for number, event in enumerate(events, 1):
        ms = event.time_ms if event.dur is None else event.dur / 1000
        if ms is None or not 0 <= ms < MAX_MS:
            raise ValueError(f"row {number} of the trace has no time")
        sums_ms.append(ms)
    calls = [
        round(min(ms / event.average_ms, MAX_MS))
        for event, ms in zip(events, sums_ms, strict=True)
        if event.average_ms
    ]
    # The commonest, since a layer in a loop, or a name that repeats, has more.
    count = max(Counter(calls).most_common(1)[0][0], 1) if calls else None
    return Parts(
        profile=Profile(
            names=tuple(event.name for event in events),
            mean_ms=tuple(ms / (count or 1) for ms in sums_ms),
            iterations=count,
        ),
        mode={} if count else {"layer_times": "summed"},
        missing_percent=missing_percent([(event.time_ms, event.percentage) for event in events]),
    )


def shared_among_namesakes(profile: Profile, layer_info: str) -> Profile:
    """A trace has one row for all layers of a name."""
    counts = Counter(comparable(entry.name) for entry in parse_layer_info(layer_info).entries)
    counts.subtract(map(comparable, profile.names))
    rows = [
        (name, ms / share)
        for name, ms in zip(profile.names, profile.mean_ms, strict=True)
        for share in [1 + max(counts[comparable(name)], 0)]
        for _ in range(share)
    ]
    return replace(profile, names=tuple(name for name, _ in rows), mean_ms=tuple(ms for _, ms in rows))


def join_engines(engines: Sequence[tuple[str, str, Parts]]) -> tuple[Parts, Parts]:
    """A model's engines, each as its name, layer info and trace, as one. The first's inputs are its own."""
    layers = []
    names: list[str] = []
    mean_ms: list[float] = []
    for at, (engine, layer_info, trace) in enumerate(engines):
        assert trace.profile
        prefix = f"{engine}/" if at else ""
        for entry in parse_layer_info(layer_info).entries:
            tensors = {
                side: [
                    {**tensor, "Name": prefix + tensor.get("Name", "")}
                    for tensor in entry.exported[side] or ()
                ]
                for side in ("Inputs", "Outputs")
                if side in entry.exported
            }
            layers.append(entry.exported | tensors if entry.exported else entry.name)
        profile = shared_among_namesakes(trace.profile, layer_info)
        names += profile.names
        mean_ms += profile.mean_ms
    _, first, trace = engines[0]
    document = msgspec.json.decode(first)
    document = (document if isinstance(document, dict) else {}) | {"Layers": layers}
    profile = Profile(names=tuple(names), mean_ms=tuple(mean_ms))
    return Parts(layer_info=msgspec.json.encode(document).decode()), Parts(profile=profile, mode=trace.mode)
