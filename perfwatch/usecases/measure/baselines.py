"""When `run` must measure the baseline's commit too. `compare` reports whatever keeps it from telling."""

from contextlib import suppress

from msgspec.structs import replace

from perfwatch.engine.derive import derive
from perfwatch.engine.measurement import Measurement
from perfwatch.errors import PerfwatchError
from perfwatch.gate.series.points import time_of
from perfwatch.runs.run import Commit, Run
from perfwatch.runs.setup import COMMITS_TOOLS, differing_parts, fingerprint_of
from perfwatch.runs.stored import RunSummary
from perfwatch.usecases.judge.ancestors import Ancestors
from perfwatch.usecases.workspace import Workspace


def unmeasured_baseline(workspace: Workspace, runs: list[Run]) -> Commit | None:
    """The commit that these runs of one model should be held against, if this device has no run of it."""
    with suppress(PerfwatchError), workspace.history() as history:
        ancestors = Ancestors(workspace, history, runs[0].commit, None)
        start, (model, gpu, *_) = ancestors.start, history.current(runs[0].series)
        here, anywhere = ancestors.nearest(model, gpu), ancestors.nearest(model, None)
        # The main branch answers for all since it was last judged, on whichever device.
        sha = (anywhere[0].commit.sha if anywhere else None) if start.on_main else start.sha
        if sha is None or (here and here[0].commit.sha == sha):
            return None
        if {fingerprint_of(run.measurement) for run in runs} <= {run.fingerprint for run in here}:
            return None
        if here and _is_upgraded(here[-1], runs[0]):
            return None  # it would get today's tools, which may be what this change brings
        return _commit(workspace, sha)
    return None


def _is_upgraded(earlier: RunSummary, run: Run) -> bool:
    changed = differing_parts(earlier.environment, run.measurement.tools)
    return any(part not in COMMITS_TOOLS for part in changed)


def baseline_at_other_shapes(workspace: Workspace, run: Run) -> Run | None:
    """Where a changed model comes with smaller shapes, which would hide what the change costs."""
    with suppress(PerfwatchError), workspace.history() as history:
        series = history.current(run.series)
        nearest = Ancestors(workspace, history, run.commit, None).nearest(series.model, series.gpu)
        alike = [other for other in nearest if other.series.backend == series.backend and other.fingerprint]
        if not alike or any(other.series.shapes == series.shapes for other in alike):
            return None
        own_ms = time_of(RunSummary.of(run, derive(run.measurement))) or 0
        if own_ms > max(time_of(other) or 0 for other in alike):
            return None  # the rule on series judges that
        base = history.load(alike[-1].run_id)
        if workspace.repository and base.measurement.build.graph_hash != run.measurement.build.graph_hash:
            return base
    return None


def baseline_at_another_rate(workspace: Workspace, run: Run) -> Commit | None:
    """Where a series gives way to another rate, whose times say nothing of this one's."""
    with suppress(PerfwatchError), workspace.history() as history:
        series = history.current(run.series)
        nearest = Ancestors(workspace, history, run.commit, None).nearest(series.model, series.gpu)
        alike = [other for other in nearest if other.series.shapes == series.shapes and other.fingerprint]
        if not alike or any(other.series == series for other in alike):
            return None
        if _flat_out(history.load(alike[-1].run_id).measurement) == _flat_out(run.measurement):
            return _commit(workspace, alike[-1].commit.sha)
    return None


def _flat_out(measured: Measurement) -> str:
    mode = {part: value for part, value in measured.mode.items() if part not in ("rate_hz", "arrivals")}
    return replace(measured, mode=mode).workload


def _commit(workspace: Workspace, sha: str) -> Commit | None:
    if workspace.repository is None:
        return None
    return workspace.repository.find_commit(sha) or Commit(sha=sha)
