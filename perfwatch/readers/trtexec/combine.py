"""Join several files' parts into one measurement, and refuse files of different engines."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.msgpack import encode
from msgspec.structs import replace

from perfwatch.engine.formats import volume
from perfwatch.engine.layer_info import Entry, parse_layer_info
from perfwatch.engine.measurement import Build, Device, Health, Measurement, Profile, Timing
from perfwatch.engine.model_graph import Dims
from perfwatch.engine.network import entries_of, marked_profile, measured_network, unmarked, unwritten_tensors
from perfwatch.engine.outputs import Outputs, are_made_up
from perfwatch.engine.profile_rows import comparable, join_rows
from perfwatch.errors import InputError
from perfwatch.readers.parts import Parts
from perfwatch.readers.shapes import format_dims
from perfwatch.readers.sniff import Source
from perfwatch.readers.torch_trace import shared_among_namesakes

if TYPE_CHECKING:
    from perfwatch.engine.tensors.inferred import Inferred

T = TypeVar("T")
_TWO_ENGINES = "Give the files of one engine, from one run."
_CONSTANT = re.compile(r"^__my|const|weight|bias|_alpha|_beta", re.IGNORECASE)
_MAX_OPTIMIZATION_PROFILES = 64  # that are searched for the one that ran
_MAX_MISSING_PERCENT = 0.5  # trtexec adds its total in single precision


def combine(sources: Sequence[Source], shapes: Mapping[str, Dims], has_model: bool) -> Measurement:
    """An export outranks a log, and a log TREx's metadata. Raises ValueError where the layers do not fit."""
    # Sorted by content, so that neither the files' names nor their order decide anything.
    sources = sorted(
        sources,
        key=lambda source: (
            _rank(source),
            encode(replace(source.parts, outputs={})) if _rank(source) else b"",
        ),
    )
    _agreed(sources, "engine files", lambda parts: parts.engine_name)
    layer_info = _agreed(sources, "layers", lambda parts: parts.layer_info, _layer_names)
    profile = _agreed(sources, "profiles", lambda parts: parts.profile)
    if profile and layer_info and any(source.form == "trace" for source in sources):
        profile = shared_among_namesakes(profile, layer_info)
    elif profile:
        _check_log_tables(sources, profile)
    index = _agreed(sources, "optimisation profiles", lambda parts: parts.optimization_profile)
    if profile and any(map(marked_profile, profile.names)):
        profile, index = _one_optimization_profile(profile, layer_info, index)
    index = index or 0
    _check_whole(sources, layer_info, index)
    return Measurement(
        layer_info=layer_info,
        profile=profile,
        timing=_timing(sources),
        optimization_profile=index,
        inputs=input_shapes(sources, layer_info, index, shapes, has_model),
        device=_device(sources),
        build=replace(
            _agreed(sources, "build options", lambda parts: parts.build) or Build(), **_sizes(sources)
        ),
        outputs=_outputs(sources),
        health=Health(readings=_merged(sources, lambda parts: parts.readings)),
        tools=_merged(sources, lambda parts: parts.tools),
        mode=_merged(sources, lambda parts: parts.mode),
    )


def _rank(source: Source) -> int:
    parts = source.parts
    has_run = bool(parts.mode or parts.timing or parts.profile)
    return {"log": 1 if has_run else 2, "metadata": 3 if has_run else 4}.get(source.form, 0)


def _agreed(
    sources: Sequence[Source],
    what: str,
    part: Callable[[Parts], T | None],
    essence: Callable[[T], Hashable] | None = None,
) -> T | None:
    """The best source's value. Sources of one rank must agree on it, and all on its essence."""
    having = [(source, value) for source in sources if (value := part(source.parts)) is not None]
    if not having:
        return None
    best, chosen = having[0]
    for source, value in having[1:]:
        is_rival = _rank(source) == _rank(best) or what == "engine files"
        if value != chosen and (is_rival or (essence and essence(value) != essence(chosen))):
            files = " and ".join(dict.fromkeys((str(best.path), str(source.path))))
            raise InputError(f"{files}: two engines, or two runs: their {what} differ. {_TWO_ENGINES}")
    return chosen


def _merged(sources: Sequence[Source], part: Callable[[Parts], dict[str, T]]) -> dict[str, T]:
    return dict(
        sorted({key: value for source in sources[::-1] for key, value in part(source.parts).items()}.items())
    )


def _timing(sources: Sequence[Source]) -> Timing | None:
    """Only a summary has the throughput and the enqueue time."""
    best = _agreed(sources, "timings", lambda parts: parts.timing)
    summary = next((source.parts.timing for source in sources if source.parts.timing and _rank(source)), None)
    if best and summary:
        return replace(best, throughput_qps=summary.throughput_qps, enqueue_bound_ms=summary.enqueue_bound_ms)
    return best


def _sizes(sources: Sequence[Source]) -> dict[str, Any]:
    """The build's log has the engine's size in full; one that loads it, in whole MiB."""
    built = _merged(sources, lambda parts: parts.sizes if parts.build else {})
    return _merged(sources, lambda parts: parts.sizes) | {
        key: built[key] for key in built.keys() & {"engine_bytes"}
    }


def _outputs(sources: Sequence[Source]) -> Outputs | None:
    if failure := next(filter(None, (source.parts.outputs_failure for source in sources)), None):
        return Outputs(failure=failure)
    if not (found := whole_outputs(sources)):
        return None
    from perfwatch.engine.tensors.figures import figures_of

    fed = next(filter(None, (source.parts.fed for source in sources)), None)
    if any(figures_of(other, True) != figures_of(found[0], True) for other in found[1:]):
        return Outputs(failure="several files hold outputs, and they differ. Give one")
    return Outputs(figures=figures_of(found[0], are_made_up(fed)), unread=found[0].unread, inputs=fed)


def whole_outputs(sources: Sequence[Source]) -> list["Inferred"]:
    """Those of each export, else of each log."""
    holding = [source for source in sources if source.parts.outputs]
    if not holding:
        return []
    from perfwatch.engine.tensors.inferred import Inferred

    exports = [source for source in holding if source.form == "outputs"]
    return [Inferred.of([source.parts.outputs], is_typed=False) for source in exports or holding]


def _device(sources: Sequence[Source]) -> Device:
    # TREx's bare list of devices ranks last, since the engine need not have run on its first.
    _agreed(sources, "devices", lambda parts: parts.device and parts.device.name)
    return next((source.parts.device for source in sources if source.parts.device), Device())


def _layer_names(layer_info: str) -> Hashable:
    return tuple(comparable(entry.name) for entry in parse_layer_info(layer_info).entries)


def _one_optimization_profile(
    profile: Profile, layer_info: str | None, index: int | None
) -> tuple[Profile, int]:
    """The rows' marks tell which one ran. Where all have rows, it is the first that took time."""
    marks = list(dict.fromkeys(filter(None, map(marked_profile, profile.names))))
    info = parse_layer_info(layer_info) if layer_info else None
    if info is None or tuple(entry.name for entry in info.entries) != profile.names:
        return profile, marks[0] if index is None else index
    for candidate in (0, *marks[:_MAX_OPTIMIZATION_PROFILES]) if index is None else (index,):
        kept = {id(entry) for entry in entries_of(info.entries, candidate)}
        rows = [row for row, entry in enumerate(info.entries) if id(entry) in kept]
        if any(profile.mean_ms[row] for row in rows):
            return replace(
                profile,
                names=tuple(profile.names[row] for row in rows),
                mean_ms=tuple(profile.mean_ms[row] for row in rows),
                median_ms=profile.median_ms and tuple(profile.median_ms[row] for row in rows),
            ), candidate
    return profile, marks[0] if index is None else index


def _check_log_tables(sources: Sequence[Source], profile: Profile) -> None:
    for source in sources:
        if source.parts.profile not in (None, profile):
            assert source.parts.profile is not None
            try:
                join_rows([Entry(name) for name in profile.names], source.parts.profile)
            except ValueError as error:
                cause = "its table and the exported profile are from different builds"
                raise InputError(f"{source.path}: {cause}. {_TWO_ENGINES}") from error


def _check_whole(sources: Sequence[Source], layer_info: str | None, index: int) -> None:
    """A profile that has lost rows would pass for a faster engine."""
    for source in sources:
        profile, missing = source.parts.profile, source.parts.missing_percent
        if profile and missing > _MAX_MISSING_PERCENT:
            entries = measured_network(parse_layer_info(layer_info), index).entries if layer_info else ()
            if len(entries) != len(profile.names):
                raise InputError(
                    f"{source.path}: it is cut off, or has lost rows: its percentages add up to "
                    f"{100 - missing:.1f}. Export it again with trtexec --exportProfile."
                )


def input_shapes(
    sources: Sequence[Source], layer_info: str | None, index: int, shapes: Mapping[str, Dims], has_model: bool
) -> dict[str, Dims]:
    """Every input's shape, or none: a part of them would name another series."""
    bound = _agreed(sources, "input shapes", lambda parts: parts.inputs or None) or {}
    told = {unmarked(name): dims for name, dims in bound.items()}
    requested = _merged(sources, lambda parts: parts.requested_shapes)
    network = measured_network(parse_layer_info(layer_info), index) if layer_info else None
    listed, viewed = (network.inputs, network.viewed) if network else ({}, frozenset())
    for name, dims in told.items():
        if _conflict(listed.get(name), dims):
            raise ValueError(
                f"the log and the layer info are from different runs: they differ on the input {name!r}"
            )
    known = {name: dims for name, dims in listed.items() if dims is not None and -1 not in dims} | told
    for name, dims in shapes.items():
        # A model may have inputs that its engine dropped, and it checks the names itself.
        if not has_model and (listed or told) and name not in listed and name not in told:
            raise InputError(
                f"the engine has no input {name!r}. Give shapes for: {', '.join(listed or told)}. "
                "For names of dimensions, add --onnx."
            )
        own, exact = (
            known.get(name, listed.get(name)),
            told.get(name, None if name in viewed else known.get(name)),
        )
        if _conflict(own, dims) or (exact and len(exact) == len(dims) and exact != dims):
            raise InputError(
                f"the input {name!r} is {format_dims(own or ())} in the export, so it cannot be "
                f"{format_dims(dims)}. Correct --shapes, or leave it out."
            )
    found = requested | known | dict(shapes)
    if network and not (found or listed or has_model or network.outputs or network.others):
        return _presumed_inputs(network.entries)
    if told or not listed:
        return dict(sorted((told or found).items()))
    return {name: found[name] for name in sorted(listed)} if found.keys() >= listed.keys() else {}


def _presumed_inputs(entries: Sequence[Entry]) -> dict[str, Dims]:
    """Without bindings, the inputs are the tensors that no layer writes, but for kernels' constants."""
    inputs = {name: dims for name, dims in unwritten_tensors(entries).items() if not _CONSTANT.search(name)}
    return {} if any(-1 in dims for dims in inputs.values()) else dict(sorted(inputs.items()))


def _conflict(listed: Dims | None, dims: Dims) -> bool:
    """A generated kernel may list an input reshaped, so equal sizes are no conflict."""
    if listed is None:
        return False
    if -1 in listed:
        return len(listed) == len(dims) and any(
            own not in (-1, dim) for own, dim in zip(listed, dims, strict=True)
        )
    return volume(listed) != volume(dims)
