"""What differs in how two engines were made and measured."""

import re
from collections.abc import Iterator, Mapping, Sequence

from perfwatch.backends import backend_named
from perfwatch.engine.hints import has_caveats
from perfwatch.engine.measurement import Measurement
from perfwatch.gate.series.points import environment_changes
from perfwatch.gate.verdict import Change, InputChange
from perfwatch.runs.setup import environment_of, with_idle_time

_HASHES = re.compile(r"[0-9a-f]{16,} → [0-9a-f]{16,}")
_LONG_HASH = re.compile(r"\b([0-9a-f]{8})[0-9a-f]{16,}\b")
_HASH_START = r"\1"
_MOST_NAMED = 4


def compare_provenance(
    base: Measurement, head: Measurement, layers: Sequence[Change] = ()
) -> tuple[tuple[InputChange, ...], str]:
    """The differences, and a sentence on them. What either side did not record is no difference."""
    edits = _model_edits(base, head)
    changes = tuple(_differences(base, head, bool(edits)))
    if not changes:
        return (), _nothing_changed(base, head, layers)
    model = f"the model ({edits})" if edits else "the model"
    if backend_named(head.backend).is_program:
        model = "the program's files or commands"
    named = [model if change.what == "model" else _phrase(change) for change in changes[:_MOST_NAMED]]
    if len(changes) > _MOST_NAMED:
        named.append(f"{len(changes) - _MOST_NAMED} more")
    unknown = "" if edits or _knows_model(base, head) else " Whether the model changed is not recorded."
    return changes, f"Changed: {'; '.join(named)}.{unknown}"


def notes_on_sameness(base: Measurement, head: Measurement) -> Iterator[str]:
    """Where two runs are alike because the new one is not of its own commit's work."""
    if head.build.was_left_in_place and _same_model(base, head):
        yield (
            "`prepare` did not write the model, so the file that was measured is left from an earlier job. "
            "If this commit changes the model, make `prepare` write it each time."
        )
    is_ingested = not head.build.engine_hash
    has_many_times = head.timing.mean_ms if head.timing else head.profile
    if is_ingested and has_many_times and (base.timing, base.profile) == (head.timing, head.profile):
        yield (
            "Every time equals the baseline's, so these are the baseline's own files, and say nothing of "
            "this commit. Check that the job exports them anew."
        )


def _differences(base: Measurement, head: Measurement, graph_changed: bool) -> Iterator[InputChange]:
    old, new = base.build, head.build
    if graph_changed or (_knows_model(base, head) and not _same_model(base, head)):
        yield InputChange(what="model", base=old.model_hash, head=new.model_hash)
    options = _settings("build options", old.options, new.options)
    if options and (_differ(old.options_hash, new.options_hash) or (old.options and new.options)):
        yield options
    else:
        yield from _both_known("build options", old.options_hash, new.options_hash)
    both = (environment_of(side.tools, side.mode, side.build.engine_hash) for side in (base, head))
    for upgrade in environment_changes(*both):
        if upgrade.what not in with_idle_time(base.mode):
            yield upgrade
    data = base.mode.get("input_data"), head.mode.get("input_data")
    if old.engine_hash and new.engine_hash and data[0] != data[1]:
        yield InputChange(what="input_data", base=data[0], head=data[1])
    yield from _both_known("backend", base.backend, head.backend)
    yield from _both_known("device", base.device.name, head.device.name)
    yield from _both_known("input shapes", base.shapes, head.shapes)
    yield from _both_known(
        "optimisation profile", str(base.optimization_profile), str(head.optimization_profile)
    )
    for what, was_set, now_set in (
        ("timing mode", with_idle_time(base.mode), with_idle_time(head.mode)),
        ("device properties", base.device.properties, head.device.properties),
    ):
        shared = {key: value for key, value in was_set.items() if key in now_set and key != "input_data"}
        if change := _settings(what, shared, {key: now_set[key] for key in shared}):
            yield change


def _differ(was: str | None, now: str | None) -> bool:
    return bool(was and now and was != now)


def _both_known(what: str, was: str | None, now: str | None) -> Iterator[InputChange]:
    if _differ(was, now):
        yield InputChange(what=what, base=was, head=now)


def _settings(what: str, was: Mapping[str, object], now: Mapping[str, object]) -> InputChange | None:
    """Only the settings that differ."""
    keys = sorted(key for key in was.keys() | now.keys() if was.get(key) != now.get(key))
    base, head = (
        ", ".join(f"{key}={side[key]}" if side[key] != "" else key for key in keys if key in side) or None
        for side in (was, now)
    )
    return InputChange(what=what, base=base, head=head) if keys else None


def _model_edits(base: Measurement, head: Measurement) -> str:
    if not (base.model_graph and head.model_graph) or _same_model(base, head):
        return ""
    from perfwatch.gate.explain.model_changes import describe_model_changes

    return "; ".join(describe_model_changes(base.model_graph, head.model_graph))


def _phrase(change: InputChange) -> str:
    values = f"{change.base or 'none'} → {change.head or 'none'}"
    return (
        change.what if _HASHES.fullmatch(values) else f"{change.what} ({_LONG_HASH.sub(_HASH_START, values)})"
    )


def _same_model(base: Measurement, head: Measurement) -> bool:
    """But for metadata. Two releases may read one file into different graphs."""
    old, new = base.build, head.build
    if old.graph_hash and new.graph_hash:
        return old.graph_hash == new.graph_hash
    if old.engine_hash and old.engine_hash == new.engine_hash:
        return True
    return _knows_model(base, head) and old.model_hash == new.model_hash


def _knows_model(base: Measurement, head: Measurement) -> bool:
    return bool(base.build.model_hash and head.build.model_hash)


def _nothing_changed(base: Measurement, head: Measurement, layers: Sequence[Change]) -> str:
    old, new = base.build, head.build
    backend = backend_named(base.backend)
    if backend.is_program:
        return (
            "Its sources and commands are the same." if old.engine_hash else "What changed is not recorded."
        )
    if old.engine_hash and old.engine_hash == new.engine_hash:
        return f"The {backend.built} is the same, byte for byte."
    recorded = {
        "the model": _knows_model(base, head),
        "the build options": not backend.runs_plans
        or (old.options_hash and new.options_hash)
        or (old.options and new.options),
        "the tool versions": base.tools and base.tools.keys() == head.tools.keys(),
    }
    missing = ", ".join(what for what, known in recorded.items() if not known)
    if any(change.cause not in (None, "same_kernel") for change in layers):
        cause = (
            f"Not recorded: {missing}." if missing else "The builder chose differently for the same model."
        )
        return f"The layers changed. {cause}"
    if has_caveats(base) or has_caveats(head):
        cause = ""  # the verdict names a likelier one
    elif not backend.has_tactics or (
        base.layer_info == head.layer_info and '"Tactic' in (base.layer_info or "")
    ):
        cause = "The layers and kernels are the same, which points to the machine."
    else:
        cause = "" if missing else "Either the builder chose other tactics, or the machine changed."
    known = f"Nothing that was recorded changed. Not recorded: {missing}." if missing else "Nothing changed."
    return f"{known} {cause}".rstrip()
