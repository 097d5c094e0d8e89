"""Know files that were ingested before. A run's id cannot tell: a later release reads more of them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from perfwatch.engine.derive import Engine
from perfwatch.engine.measurement import Measurement
from perfwatch.history.store import History
from perfwatch.runs.run import Run


def with_ids(history: History, runs: Sequence[tuple[Run, Engine]]) -> list[tuple[Run, Engine, str]]:
    """Each with the id of the stored run of the same files, else with its own."""
    stored = defaultdict(list)
    for summary in history.runs({run.commit.sha for run, _ in runs}):
        if not summary.fingerprint:
            key = summary.commit.sha, summary.series[:2], summary.origin.event, summary.origin.dirty
            stored[key].append(summary.run_id)
    found = []
    for run, engine in runs:
        key = run.commit.sha, history.current(run.series)[:2], run.origin.event, run.origin.dirty
        twins = (
            run_id
            for run_id in stored[key]
            if _adds_nothing(run.measurement, history.load(run_id).measurement)
        )
        found.append((run, engine, next(twins, None) or run.compute_id()))
    return found


def _adds_nothing(new: Measurement, old: Measurement) -> bool:
    """It has the same times, no other kind of file, and nothing that the stored run contradicts."""
    described: list[tuple[Mapping[str, object], Mapping[str, object]]] = [
        (old.tools, new.tools),
        (old.mode, new.mode),
        (old.inputs, new.inputs),
    ]
    return _essentials(new) == _essentials(old) and all(
        before[name] == after[name] for before, after in described for name in before.keys() & after.keys()
    )


def _essentials(measured: Measurement) -> tuple[object, ...]:
    timing, profile, outputs = measured.timing, measured.profile, measured.outputs
    return (
        timing and (timing.median_ms, timing.mean_ms, timing.samples_ms),
        profile and (profile.names, profile.mean_ms),
        measured.layer_info,
        measured.build.model_hash,
        bool(measured.model_graph),
        bool(measured.tools),
        outputs and (outputs.non_finite, f"{outputs.rms or 0:.3g}"),
    )
