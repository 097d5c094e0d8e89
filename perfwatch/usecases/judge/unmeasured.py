"""A failure over commits that nobody measured: say how to find the one."""

import shlex
from collections.abc import Iterator

from perfwatch.backends import DEFAULT_BACKEND, backend_named
from perfwatch.engine.run import Series
from perfwatch.gate.policy import Overrides
from perfwatch.gate.verdict import Result
from perfwatch.history.commit_range import commits_after
from perfwatch.metrics import RULES
from perfwatch.usecases.judge.ancestors import Ancestors


def bisect_advice(
    ancestors: Ancestors, series: Series, result: Result, overrides: Overrides
) -> Iterator[str]:
    workspace, head, base = ancestors.workspace, ancestors.head, result.base and result.base.commit
    failed = [check.rule for check in result.checks if check.status == "fail" and check.rule in RULES]
    if not (failed and base and workspace.repository) or base in (head.sha, *head.parents[:1]):
        return
    between = commits_after(workspace.repository, base, head.sha)[:-1]
    unmeasured = set(between) - {run.commit.sha for run in ancestors.history.runs(between, *series[:2])}
    # A shallow clone may not reach the baseline, and then cannot count them.
    if not unmeasured and (between or not workspace.repository.is_shallow):
        return
    words = ["perfwatch", "bisect", base[:10], head.sha[:10], "--model", series.model]
    words += ["--rule", failed[0]] * (failed[0] != "latency")
    if (given := overrides.get(failed[0])) and given.threshold:
        words += ["--threshold", f"{failed[0]}={given.threshold}"]
    model = workspace.settings.models.get(workspace.settings.table_of(series.model))
    if not (model and (model.onnx or model.engine)):
        words += ["--onnx", "PATH"]
    backend = backend_named(result.backend_name).name
    words += ["--backend", backend] * (backend != (model.backend if model else DEFAULT_BACKEND.name))
    count = f"{len(between) + 1} commits" if between else "the commits since the baseline"
    yield f"`{shlex.join(words)}` finds which of {count} is the cause."
